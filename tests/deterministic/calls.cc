#include "tests/deterministic/calls.h"

#include <infiniband/verbs.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <map>
#include <string>

namespace faultline::scenes {
namespace {

std::map<std::string, void (*)()>& AllScenes() {
  static std::map<std::string, void (*)()> scenes;
  return scenes;
}

}  // namespace

Scene::Scene(const char* name, void (*body)()) { AllScenes()[name] = body; }

void Require(bool holds, const char* condition, int line) {
  if (holds) return;
  std::printf("line %d: %s is false (errno %d)\n", line, condition, errno);
  _exit(1);
}

int64_t Millis() {
  timespec now = {};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
}

int Fork(const char* host, const std::function<void()>& body) {
  const pid_t child = fork();
  if (child != 0) return child;
  setenv("FAULTLINE_HOST", host, 1);
  body();
  _exit(0);
}

void RequireSuccess(int child) {
  int status = -1;
  REQUIRE(waitpid(child, &status, 0) == child && status == 0);
}

void JoinRun() { ibv_free_device_list(ibv_get_device_list(nullptr)); }

}  // namespace faultline::scenes

int main(int count, char** words) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  for (int i = 1; i < count; ++i) faultline::scenes::AllScenes().at(words[i])();
}
