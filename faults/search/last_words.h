// What a worker process says as it crashes, or is stopped for spinning.
#ifndef FAULTLINE_FAULTS_SEARCH_LAST_WORDS_H_
#define FAULTLINE_FAULTS_SEARCH_LAST_WORDS_H_

#include <csignal>
#include <functional>
#include <string>

namespace faultline::faults {

// Asks a worker for its last words, after which it exits.
inline constexpr int kLastWordsSignal = SIGXCPU;

// From now on a fatal signal or a sanitizer's report first writes to `fd` the
// addresses of the stack and a zero. Then, if the process is still fit to, it
// writes what `*salvage` returns. The process ends as it would have.
void CatchLastWords(int fd, const std::function<std::string()>* salvage);

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_SEARCH_LAST_WORDS_H_
