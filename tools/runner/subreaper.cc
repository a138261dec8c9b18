#include "tools/runner/subreaper.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "tools/runner/process_tree.h"
#include "tools/runner/run_directory.h"

namespace faultline::runner {
namespace {

using sim::remote::Fd;

// The subreaper's first message.
struct Started {
  pid_t command = 0;
  int error = 0;
};

// Returns only if it fails, with errno set.
void Exec(const Launch& launch) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (!launch.output.empty()) {
    setsid();
    const int flags = O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC;
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    dup2(open(launch.output.c_str(), flags, 0600), STDOUT_FILENO);
    dup2(STDOUT_FILENO, STDERR_FILENO);
  }
  for (const std::string& entry : launch.environment) {
    putenv(const_cast<char*>(entry.c_str()));
  }
  std::vector<char*> words;
  words.reserve(launch.command.size() + 1);
  for (const std::string& word : launch.command) {
    words.push_back(const_cast<char*>(word.c_str()));
  }
  words.push_back(nullptr);
  sigprocmask(SIG_SETMASK, &launch.signal_mask, nullptr);
  execvp(words[0], words.data());
}

Started StartCommand(const Launch& launch) {
  std::array<int, 2> ends = {};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return {.error = errno};
  const Fd failure(ends[0]);
  Started started = {.command = fork()};
  if (started.command == 0) {
    Exec(launch);
    const int error = errno;
    _exit(write(ends[1], &error, sizeof(error)) > 0 ? 127 : 126);
  }
  if (started.command < 0) started.error = errno;
  close(ends[1]);
  if (read(failure.get(), &started.error, sizeof(started.error)) < 0) {
    started.error = errno;
  }
  return started;
}

// The caller must be a subreaper, so that no orphan slips away.
void KillDescendants() {
  do {
    for (const pid_t pid : DescendantsOf(getpid())) kill(pid, SIGKILL);
    while (waitpid(-1, nullptr, WNOHANG) > 0) {
    }
  } while (waitpid(-1, nullptr, 0) > 0);
}

void RelayExits(int socket) {
  sigset_t sigchld = {};
  sigemptyset(&sigchld);
  sigaddset(&sigchld, SIGCHLD);
  std::array<pollfd, 2> waits = {pollfd{socket, POLLIN, 0},
                                 pollfd{signalfd(-1, &sigchld, 0), POLLIN, 0}};
  for (;;) {
    ChildExit child;
    while ((child.pid = waitpid(-1, &child.wait_status, WNOHANG)) > 0) {
      send(socket, &child, sizeof(child), MSG_NOSIGNAL);
    }
    if (poll(waits.data(), waits.size(), -1) < 0) continue;
    signalfd_siginfo taken = {};
    if (waits[0].revents != 0 || read(waits[1].fd, &taken, sizeof(taken)) < 0) {
      return;
    }
  }
}

[[noreturn]] void RunSubreaper(const Launch& launch, int socket) {
  sigset_t all = {};
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, nullptr);
  std::signal(SIGCHLD, SIG_DFL);
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  prctl(PR_SET_NAME, "run-subreaper");
  const Started started = StartCommand(launch);
  // The command stays in the terminal's foreground; the subreaper must survive
  // a signal to that group. It holds nothing open that another may wait on.
  setpgid(0, 0);
  dup2(socket, 0);
  closefrom(1);
  send(0, &started, sizeof(started), MSG_NOSIGNAL);
  RelayExits(0);
  KillDescendants();
  RemoveTree(launch.directory);
  _exit(0);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Subreaper>> Subreaper::Start(
    const Launch& launch) {
  std::array<int, 2> ends = {};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return sim::remote::SystemError("make a socket");
  }
  std::unique_ptr<Subreaper> subreaper(new Subreaper);
  subreaper->socket_ = Fd(ends[0]);
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  subreaper->pid_ = fork();
  if (subreaper->pid_ == 0) RunSubreaper(launch, ends[1]);
  Started started = {.error = subreaper->pid_ < 0 ? errno : ECHILD};
  close(ends[1]);
  TEMP_FAILURE_RETRY(recv(ends[0], &started, sizeof(started), 0));
  if (started.error != 0) {
    errno = started.error;
    return sim::remote::SystemError(absl::StrCat("run ", launch.command[0]));
  }
  subreaper->command_ = started.command;
  return subreaper;
}

Subreaper::~Subreaper() {
  socket_ = Fd();
  int status = 0;
  if (pid_ > 0) TEMP_FAILURE_RETRY(waitpid(pid_, &status, 0));
  if (WIFSIGNALED(status)) KillDescendants();  // They have come to the runner.
}

std::optional<ChildExit> Subreaper::Read() {
  ChildExit child;
  if (TEMP_FAILURE_RETRY(recv(socket_.get(), &child, sizeof(child), 0)) <= 0) {
    return std::nullopt;
  }
  return child;
}

}  // namespace faultline::runner
