// The runner's end of the protocol: admits clients, and waits for their calls.
#ifndef FAULTLINE_VERBS_SIM_REMOTE_SERVER_H_
#define FAULTLINE_VERBS_SIM_REMOTE_SERVER_H_

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "verbs_sim/remote/process_memory.h"
#include "verbs_sim/remote/protocol.h"
#include "verbs_sim/remote/system.h"

namespace faultline::sim::remote {

// One client process.
struct Session {
  // Sends `fd` with the answer to the call in progress.
  void Attach(int fd);
  // Tells its threads that poll that there is something to see.
  void Announce();

  pid_t pid = 0;
  std::string host;
  std::string program;
  int process = 0;  // From 1 on each host.
  Fd socket;
  SharedMemory<ClientMailbox> mailbox;
  std::unique_ptr<ProcessMemory> memory;
};

// One thread uses a server.
class Server {
 public:
  class Handler {
   public:
    virtual ~Handler() = default;
    // An error keeps the process out, and is shown to it.
    virtual absl::Status Admit(pid_t pid, const std::string& host) = 0;
    virtual void OnJoin(Session& session) = 0;
    // Carries out the call in the session's mailbox. Must not wait.
    virtual void OnCall(Session& session) = 0;
    // Does the work that calls have left behind.
    virtual void Settle() = 0;
    // The process, and every child that it forked, has exited or exec'd.
    virtual void OnLeave(Session& session) = 0;
  };

  // Listens in `directory`. `handler` must outlive the server.
  static absl::StatusOr<std::unique_ptr<Server>> Create(
      const std::string& directory, Handler& handler);

  // Calls `on_readable` from Step while `fd` is readable, until Unwatch.
  void Watch(int fd, std::function<void()> on_readable);
  void Unwatch(int fd);

  // Serves what is waiting, or else waits up to `nanos` for something to do.
  void Step(int64_t nanos);

  // For a deterministic run, in place of Step: admits whoever asks and
  // dismisses whoever has gone; and answers the call in one mailbox.
  void Drain();
  void Serve(Session& session);

  // Ends a session now, as if its line had closed.
  void Dismiss(Session& session);

  SharedState& shared() const { return *shared_; }
  const std::vector<std::unique_ptr<Session>>& sessions() const {
    return sessions_;
  }

 private:
  explicit Server(Handler& handler) : handler_(handler) {}

  void Accept();
  void Greet(int fd);
  absl::Status Open(Session& session, const JoinRequest& request, Fd memory);
  void Hear(Session& session);
  bool AnyCall() const;
  bool ServeCalls();
  bool Poll(int64_t nanos);

  Handler& handler_;
  Fd listener_;
  Fd poller_;
  Fd shared_file_;
  SharedMemory<SharedState> shared_;
  std::map<int, std::function<void()>> watched_;
  std::map<int, Fd> strangers_;        // Connected, and yet to ask to join.
  std::map<std::string, int> joined_;  // By host.
  std::vector<std::unique_ptr<Session>> sessions_;
  int64_t last_call_ns_ = 0;
  int64_t last_poll_ns_ = 0;
};

}  // namespace faultline::sim::remote

#endif  // FAULTLINE_VERBS_SIM_REMOTE_SERVER_H_
