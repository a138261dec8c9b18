// The conductor: starts the servers and the clients of a run, in order. See
// conductor_protocol.h, and docs/ci.md for the steps.
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <optional>
#include <string>
#include <vector>

#include "tools/runner/conductor_protocol.h"
#include "verbs_sim/remote/protocol.h"

namespace faultline::runner {
namespace {

using std::chrono::milliseconds;
using std::chrono::nanoseconds;
using Clock = std::chrono::steady_clock;
using Words = std::vector<std::string>;

constexpr int kCannotRun = 127;
// For a server to open its other listeners, or to see a client out.
constexpr milliseconds kMoment(250);

int ShellStatus(int wait_status) {
  return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status)
                                  : WEXITSTATUS(wait_status);
}

std::vector<char*> PointersTo(Words& words) {
  std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

[[noreturn]] void FailToRun(const std::string& program) {
  std::fprintf(stderr, "faultline: cannot run %s: %s\n", program.c_str(),
               std::strerror(errno));
  _exit(kCannotRun);
}

struct Child {
  bool runs() const { return pid != 0 && !wait_status; }

  Words words;
  pid_t pid = 0;
  std::optional<int> wait_status = {};
  bool listens = false;
};

class Conductor {
 public:
  explicit Conductor(const Words& words)
      : socket_(std::stoi(words.at(1))),
        settle_(std::stoll(words.at(2))),
        patience_(std::stoll(words.at(3))) {
    auto word = words.begin() + 5;
    for (int left = std::stoi(words.at(4)); left > 0; --left) {
      servers_.push_back({{"/bin/sh", "-c", *word++}});
    }
    client_.words = {word, words.end()};
    fcntl(socket_, F_SETFD, FD_CLOEXEC);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    sigemptyset(&signals_);
    for (const int signal : {SIGCHLD, kRestartSignal, SIGHUP, SIGINT, SIGQUIT,
                             SIGTERM, SIGUSR1, SIGUSR2}) {
      sigaddset(&signals_, signal);
    }
    sigprocmask(SIG_BLOCK, &signals_, &first_mask_);
  }

  int Run() { return servers_.empty() ? RunCommand() : RunService(); }

 private:
  int RunCommand() {
    RunClient();
    AwaitRestarts();
    // The command itself was killed, and this is what it has become.
    if (WIFSIGNALED(*client_.wait_status) && restarted_ != 0) {
      client_ = {.pid = restarted_};
      while (client_.runs()) Wait(std::nullopt);
    }
    return ShellStatus(*client_.wait_status);
  }

  int RunService() {
    bool started = true;
    for (size_t i = 0; i < servers_.size() && started; ++i) {
      StartServer(i);
      started = AwaitListening(i);
    }
    int status = 0;
    if (started) {
      Enter(ServicePhase::kFirstClient);
      status = RunClient();
      Enter(ServicePhase::kSettling);
      Sleep(kMoment);  // The servers' teardown is to get faults, too.
    }
    AwaitRestarts();
    const bool provoked = Ask(Question::kStopFaults) != 0;
    if (started) {
      Sleep(settle_);
      if (status == 0 || provoked) CheckHealth();
    }
    if (const int own = EndServers(); status == 0) status = own;
    if (started || provoked) return status;
    std::fputs("faultline: a server ended before it listened\n", stderr);
    return std::max(status, 1);
  }

  void CheckHealth() {
    if (Ask(Question::kMustServe) == 0) return;
    Census census = Census::kAnotherClient;
    while (census != Census::kDone && AllListen()) {
      if (census == Census::kAnotherClient) {
        Enter(ServicePhase::kHealthCheck);
        const int status = RunClient();
        Enter(ServicePhase::kSettling);
        Sleep(kMoment);
        if (status != 0) {
          unhealthy_ = AllListen();
          if (unhealthy_) Ask(Question::kUnhealthy, status);
          return;
        }
      } else {
        Sleep(patience_);
      }
      if (AllListen())
        census = static_cast<Census>(Ask(Question::kCountObjects));
    }
  }

  // The first status of theirs that is neither 0 nor our own doing.
  int EndServers() {
    Enter(ServicePhase::kEnding);
    int status = 0;
    for (auto server = servers_.rbegin(); server != servers_.rend(); ++server) {
      if (server->pid == 0) continue;
      const bool ran = server->runs();
      // One that is stuck would only be reported again, for ignoring TERM.
      kill(-server->pid, unhealthy_ ? SIGKILL : SIGTERM);
      // The shell goes at once, and what it had started comes to us.
      while (server->runs() || HasChildrenIn(server->pid)) Wait(std::nullopt);
      if (ran) continue;
      const int own = ShellStatus(*server->wait_status);
      Ask(Question::kServerExited, own);
      if (server->listens && own < 128) Ask(Question::kServerLeft, own);
      if (status == 0) status = own;
    }
    return status;
  }

  static bool HasChildrenIn(pid_t group) {
    siginfo_t ignored = {};
    return waitid(P_PGID, group, &ignored, WEXITED | WNOHANG | WNOWAIT) == 0;
  }

  // ---- Processes.

  void Start(Child& child, const std::string& host, bool own_group) {
    child = {child.words, fork()};
    if (child.pid < 0) FailToRun(child.words[0]);
    if (child.pid != 0) return;
    if (own_group) setpgid(0, 0);
    if (!host.empty()) setenv(sim::remote::kHostVariable, host.c_str(), 1);
    sigprocmask(SIG_SETMASK, &first_mask_, nullptr);
    execvp(child.words[0].c_str(), PointersTo(child.words).data());
    FailToRun(child.words[0]);
  }

  void StartServer(size_t server) {
    Start(servers_[server], HostOfServer(server), /*own_group=*/true);
  }

  int RunClient() {
    Start(client_, servers_.empty() ? "" : kClientHost, /*own_group=*/false);
    while (client_.runs()) Wait(std::nullopt);
    return ShellStatus(*client_.wait_status);
  }

  // False if it has ended instead.
  bool AwaitListening(size_t number) {
    Child& server = servers_[number];
    const Clock::time_point start = Clock::now();
    while (!server.listens && !interrupted_) {
      if (!server.runs() && Ask(Question::kRestartIsDue) == 0) return false;
      const nanoseconds waited = Clock::now() - start;
      // It may be retrying what a lasting fault refuses.
      if (waited > settle_ + patience_) Ask(Question::kStopFaults);
      Wait(std::max<nanoseconds>(milliseconds(1), waited / 8));
      server.listens =
          server.runs() &&
          Ask(Question::kListens, static_cast<int>(number), server.pid) != 0;
      if (server.listens) Sleep(kMoment);
    }
    return server.runs() && !interrupted_;
  }

  bool AllListen() {
    for (size_t i = 0; i < servers_.size(); ++i) {
      if (!AwaitListening(i)) return false;
    }
    return true;
  }

  void AwaitRestarts() {
    while (Ask(Question::kRestartIsDue) != 0 && !interrupted_) Wait(kMoment);
    Restart();
  }

  void Restart() {
    for (int who = 0;
         (who = Ask(Question::kTakeRestart)) != Question::kNobody;) {
      if (who == Question::kOtherProcess) {
        RestartAsItWas();
      } else if (Reap(); !servers_.at(who).runs()) {
        StartServer(who);  // If it still runs, it has lost only a child.
      }
    }
  }

  void RestartAsItWas() {
    restarted_ = fork();
    if (restarted_ != 0) return;
    Words words;
    for (size_t at = 0; at < rest_of_answer_.size();
         at += words.back().size() + 1) {
      words.emplace_back(&rest_of_answer_[at]);
    }
    std::vector<char*> pointers = PointersTo(words);
    const auto gap =
        std::find(words.begin() + 2, words.end(), "") - words.begin();
    pointers[gap] = nullptr;
    sigprocmask(SIG_SETMASK, &first_mask_, nullptr);
    if (chdir(pointers[0]) == 0)
      execve(pointers[1], &pointers[2], &pointers[gap + 1]);
    FailToRun(words[1]);
  }

  void Reap() {
    int status = 0;
    for (pid_t pid = 0; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
      if (pid == client_.pid) client_.wait_status = status;
      if (pid == restarted_) restarted_ = 0;
      for (Child& server : servers_) {
        if (pid == server.pid) server.wait_status = status;
      }
    }
  }

  // ---- Waiting.

  // For one signal, at most.
  void Wait(std::optional<nanoseconds> limit) {
    const int64_t nanos = limit.value_or(nanoseconds(0)).count();
    const timespec time = {nanos / 1'000'000'000, nanos % 1'000'000'000};
    siginfo_t info = {};
    const int signal = sigtimedwait(&signals_, &info, limit ? &time : nullptr);
    if (signal == SIGCHLD) {
      Reap();
    } else if (signal == kRestartSignal) {
      Restart();
    } else if (signal > 0) {
      interrupted_ |= signal != SIGUSR1 && signal != SIGUSR2;
      // A terminal signals the client itself.
      if (client_.runs() && info.si_code != SI_KERNEL)
        kill(client_.pid, signal);
    }
  }

  // Or until no server is left to have a timer.
  void Sleep(nanoseconds time) {
    const Clock::time_point end = Clock::now() + time;
    while (time.count() > 0 && !interrupted_ &&
           std::ranges::any_of(servers_, &Child::runs)) {
      Wait(time);
      time = end - Clock::now();
    }
  }

  int Ask(Question::Kind kind, int value = 0, pid_t pid = 0) {
    const Question question = {kind, value, pid};
    int32_t number = 0;
    rest_of_answer_.resize(kind == Question::kTakeRestart ? kLongestAnswer
                                                          : sizeof number);
    ssize_t size = send(socket_, &question, sizeof question, MSG_NOSIGNAL);
    if (size > 0) {
      size = recv(socket_, rest_of_answer_.data(), rest_of_answer_.size(), 0);
    }
    if (size < static_cast<ssize_t>(sizeof number)) _exit(kCannotRun);
    std::memcpy(&number, rest_of_answer_.data(), sizeof number);
    rest_of_answer_ =
        rest_of_answer_.substr(sizeof number, size - sizeof number);
    return number;
  }

  void Enter(ServicePhase phase) {
    Ask(Question::kEnter, static_cast<int>(phase));
  }

  const int socket_;
  const nanoseconds settle_;
  const nanoseconds patience_;
  std::vector<Child> servers_;
  Child client_;
  pid_t restarted_ = 0;  // While it runs.
  bool interrupted_ = false;
  bool unhealthy_ = false;
  sigset_t signals_ = {};
  sigset_t first_mask_ = {};
  std::string rest_of_answer_;
};

}  // namespace
}  // namespace faultline::runner

int main(int argc, char** argv) {
  _exit(faultline::runner::Conductor({argv, argv + argc}).Run());
}
