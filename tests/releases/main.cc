// peer listen|dial FOLDER [SETTING]...: one end of a run of `tools/dev
// releases`. Both ends get the same empty folder. The settings are in Apply.
#include <cstdio>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "tests/releases/session.h"
#include "transport/transport.h"

namespace faultline::releases {
namespace {

constexpr int kSmallBufferBytes = 2048;

// False if there is no such setting.
bool Apply(absl::string_view setting, SessionOptions& options) {
  DataPathOptions& data = options.context.data;
  ConnectionOptions& connections = options.context.connections;
  if (setting == "srq") {
    data.lanes = {{.send_depth = 16, .receive_depth = 8}};
    data.srq_depth = 64;
  } else if (setting == "small_lane") {
    data.lanes = {{.receive_depth = 4, .buffer_bytes = kSmallBufferBytes}};
    options.inject_limit = kSmallBufferBytes - 40;
  } else if (setting == "peer_has_small_lane") {
    options.inject_limit = kSmallBufferBytes - 40;
  } else if (setting == "device_memory") {
    data.receive_into_device_memory = true;
  } else if (setting == "job_keys") {
    // In the middle of a rotation.
    connections.job_keys = options.role == Role::kDialer
                               ? JobKeys{"earlier key"}
                               : JobKeys{"later key", "earlier key"};
  } else if (setting == "reconnect") {
    connections.reconnect_timeout = absl::Seconds(20);
    // A probe is what tells the dialer that the listener's end has failed.
    connections.keepalive_interval = absl::Milliseconds(50);
    options.context.network.retry_count = 2;
  } else if (setting == "rearm") {
    connections.rearm_queue_pairs = true;
  } else if (setting == "may_suspect_loss") {
    options.may_suspect_loss = true;
  } else {
    return false;
  }
  return true;
}

void DialWithWrongKeys(Session& s, const JobKeys& right) {
  s.Name("wrong job keys");
  for (const JobKeys& wrong : {JobKeys{"another job's key"}, JobKeys{}}) {
    s.Check(s.context().SetJobKeys(wrong));
    const absl::Status status = s.Dial().status();
    s.Check(absl::IsPermissionDenied(status),
            "the key is refused; the status is " + status.ToString());
  }
  s.Check(s.context().SetJobKeys(right));
}

void Converse(Session& s) {
  const ConnectionOptions& connections = s.options().context.connections;
  const bool reconnects = connections.reconnect_timeout > absl::ZeroDuration();
  if (s.options().role == Role::kDialer &&
      !connections.job_keys.current.empty()) {
    DialWithWrongKeys(s, connections.job_keys);
  }
  s.Name("connecting");
  s.Connect();
  if (reconnects) Reconnect(s);
  ExchangeMessages(s);
  AccessMemory(s);
  s.Check(s.peer().info().generation == (reconnects ? 3 : 1),
          "only the plan makes a connection fail");
  CloseGracefully(s);
  UseRevokedKeys(s);
  s.Name("closing the context");
  s.Check(s.context().Close(absl::Seconds(20)));
}

}  // namespace
}  // namespace faultline::releases

int main(int argc, char** argv) {
  namespace releases = faultline::releases;
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() < 2 || (words[0] != "listen" && words[0] != "dial")) {
    std::fputs("usage: peer listen|dial FOLDER [SETTING]...\n", stderr);
    return 2;
  }
  releases::SessionOptions options = {.role = words[0] == "dial"
                                                  ? releases::Role::kDialer
                                                  : releases::Role::kListener,
                                      .folder = words[1]};
  for (size_t i = 2; i < words.size(); ++i) {
    if (releases::Apply(words[i], options)) continue;
    std::fprintf(stderr, "peer: there is no setting '%s'\n", words[i].c_str());
    return 2;
  }
  releases::Session session(options);
  releases::Converse(session);
  return 0;
}
