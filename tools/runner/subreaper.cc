#include "tools/runner/subreaper.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mount.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <utility>

#include "tools/runner/process_tree.h"
#include "tools/runner/run_directory.h"
#include "verbs_sim/process/namespaces.h"
#include "verbs_sim/process/seccomp.h"
#include "verbs_sim/remote/protocol.h"

namespace faultline::runner {
namespace {

using sim::remote::Fd;

// To the runner.
struct Message {
  enum Kind : uint8_t {
    kStarted,    // By the command, just before its exec, with any listener.
    kForbidden,  // The run cannot be deterministic, and `text` says why.
    kFailed,     // The command could not be run, and `code` is the errno.
    kExited,     // `code` is the wait status.
    kAnswer,
  };

  Kind kind = kAnswer;
  pid_t pid = 0;
  int code = 0;
  sim::remote::Name text = {};
};

void Tell(int socket, const Message& message) {
  send(socket, &message, sizeof(message), MSG_NOSIGNAL);
}

void ExitIfForbidden(int socket, const absl::Status& status) {
  if (status.ok()) return;
  Tell(socket, {.kind = Message::kForbidden,
                .text = sim::remote::ToName(std::string(status.message()))});
  _exit(1);
}

void AnnounceStart(const Launch& launch, int socket) {
  const Message started = {.kind = Message::kStarted, .pid = getpid()};
  if (!launch.deterministic) return Tell(socket, started);
  if (personality(ADDR_NO_RANDOMIZE) < 0) {
    ExitIfForbidden(socket, sim::remote::SystemError("fix addresses"));
  }
  absl::StatusOr<Fd> listener = sim::InstallSeccompFilter();
  ExitIfForbidden(socket, listener.status());
  sim::remote::SendMessage(socket, &started, sizeof(started),
                           {listener->Release()});
}

// Returns only if it fails, with errno set.
void Exec(const Launch& launch, int socket) {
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
  setrlimit(RLIMIT_NOFILE, &launch.files);
  if (launch.inherited >= 0) fcntl(launch.inherited, F_SETFD, 0);
  AnnounceStart(launch, socket);
  execvp(words[0], words.data());
}

void StartCommand(const Launch& launch, int socket) {
  const pid_t command = fork();
  if (command > 0) return;
  if (command == 0) Exec(launch, socket);
  const Message failure = {.kind = Message::kFailed, .code = errno};
  sim::remote::SendMessage(socket, &failure, sizeof(failure));
  _exit(127);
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
  for (bool asked = false;;) {
    Message exit = {.kind = Message::kExited};
    while ((exit.pid = waitpid(-1, &exit.code, WNOHANG)) > 0)
      Tell(socket, exit);
    if (std::exchange(asked, false)) Tell(socket, {.kind = Message::kAnswer});
    if (poll(waits.data(), waits.size(), -1) < 0) continue;
    signalfd_siginfo taken = {};
    asked = waits[0].revents != 0;
    if (read(asked ? socket : waits[1].fd, &taken, sizeof(taken)) <= 0) return;
  }
}

[[noreturn]] void RunSubreaper(const Launch& launch, int socket) {
  sigset_t all = {};
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, nullptr);
  std::signal(SIGCHLD, SIG_DFL);
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  prctl(PR_SET_NAME, "run-subreaper");
  if (launch.deterministic) {
    ExitIfForbidden(socket, sim::SetUpNamespaces(launch.directory));
  }
  StartCommand(launch, socket);
  // The command stays in the terminal's foreground; the subreaper must survive
  // a signal to that group. It holds nothing open that another may wait on.
  setpgid(0, 0);
  dup2(socket, 0);
  closefrom(1);
  RelayExits(0);
  KillDescendants();
  if (launch.deterministic) umount2(sim::kSharedMemoryFolder, MNT_DETACH);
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
  subreaper->program_ = launch.command[0];
  Fd theirs(ends[1]);
  const absl::StatusOr<pid_t> pid =
      launch.deterministic ? sim::ForkIntoNamespaces() : fork();
  if (!pid.ok()) return absl::UnimplementedError(pid.status().message());
  if (*pid < 0) return sim::remote::SystemError("fork");
  if (*pid == 0) RunSubreaper(launch, ends[1]);
  subreaper->pid_ = *pid;
  theirs = Fd();
  subreaper->Read();
  if (!subreaper->status_.ok()) return subreaper->status_;
  return subreaper;
}

Subreaper::~Subreaper() {
  socket_ = Fd();
  int status = 0;
  if (pid_ > 0) TEMP_FAILURE_RETRY(waitpid(pid_, &status, 0));
  if (WIFSIGNALED(status)) KillDescendants();  // They have come to the runner.
}

std::optional<ChildExit> Subreaper::Read() {
  Message message;
  std::vector<Fd> files;
  if (sim::remote::ReceiveMessage(fd(), &message, sizeof(message), files) <=
      0) {
    status_.Update(absl::AbortedError("the run's subreaper was killed"));
  }
  switch (message.kind) {
    case Message::kStarted:
      command_ = message.pid;
      if (!files.empty()) listener_ = std::move(files[0]);
      break;
    case Message::kForbidden:
      status_ = absl::UnimplementedError(message.text.data());
      break;
    case Message::kFailed:
      errno = message.code;
      status_ = sim::remote::SystemError("run " + program_);
      break;
    case Message::kExited:
      return ChildExit{message.pid, message.code};
    case Message::kAnswer:
      break;
  }
  return std::nullopt;
}

void Subreaper::Ask() { sim::remote::SendMessage(fd(), "?", 1); }

}  // namespace faultline::runner
