// A program for deterministic_test.sh. Each scene uses some of what a
// deterministic run covers, checks what it can by itself, and prints the rest
// for two runs to be compared.
#ifndef FAULTLINE_TESTS_DETERMINISTIC_CALLS_H_
#define FAULTLINE_TESTS_DETERMINISTIC_CALLS_H_

#include <cstdint>
#include <functional>

#define REQUIRE(condition) \
  ::faultline::scenes::Require(condition, #condition, __LINE__)

namespace faultline::scenes {

// Registers a scene, when it is made as a global.
struct Scene {
  Scene(const char* name, void (*body)());
};

void Require(bool holds, const char* condition, int line);
// CLOCK_MONOTONIC.
int64_t Millis();
// Runs `body` in a process on `host`, and returns its id.
int Fork(const char* host, const std::function<void()>& body);
void RequireSuccess(int child);
// Makes the process one that has called a verb.
void JoinRun();

}  // namespace faultline::scenes

#endif  // FAULTLINE_TESTS_DETERMINISTIC_CALLS_H_
