// races NAME [fixed]: runs a specimen, or its twin, as two processes on the
// hosts "server" and "client". With no arguments, it lists the names.
//
// The status is 0 if both did their job, 3 if either gave up, 2 for a wrong
// command line, and 128 plus the signal if one was killed.

#include <sys/socket.h>
#include <sys/types.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <string_view>
#include <vector>

#include "tests/specimens/threaded/rig.h"
#include "tests/specimens/threaded/specimen.h"

namespace faultline::races {
namespace {

constexpr int kUsage = 2;
constexpr int kGaveUp = 3;

std::vector<Specimen> AllSpecimens() {
  std::vector<Specimen> all;
  for (const auto& some : {TeardownRaces(), EventRaces(), DataPathRaces()}) {
    all.insert(all.end(), some.begin(), some.end());
  }
  return all;
}

pid_t Start(const char* host, Side side, const Peer& peer, int peers_end,
            bool fixed) {
  const pid_t child = fork();
  Require(child >= 0, "fork");
  if (child > 0) return child;
  close(peers_end);
  setenv("FAULTLINE_HOST", host, 1);
  std::exit(side(peer, fixed) ? 0 : kGaveUp);
}

int StatusOf(pid_t child) {
  int status = 0;
  Require(waitpid(child, &status, 0) == child, "waitpid");
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

int Run(const Specimen& specimen, bool fixed) {
  int ends[2];
  Require(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0, "socketpair");
  const pid_t server = Start("server", specimen.server,
                             Peer(ends[0], /*is_client=*/true), ends[1], fixed);
  const pid_t client =
      Start("client", specimen.client, Peer(ends[1], /*is_client=*/false),
            ends[0], fixed);
  close(ends[0]);
  close(ends[1]);
  const int clients_status = StatusOf(client);
  return std::max(clients_status, StatusOf(server));
}

int Main(const std::vector<std::string_view>& words) {
  const bool fixed = words.size() == 2 && words[1] == "fixed";
  for (const Specimen& specimen : AllSpecimens()) {
    if (words.empty()) {
      std::cout << specimen.name << "\n";
    } else if (specimen.name == words[0] && (fixed || words.size() == 1)) {
      return Run(specimen, fixed);
    }
  }
  if (words.empty()) return 0;
  std::cerr << "Usage: races [NAME [fixed]]\n";
  return kUsage;
}

}  // namespace
}  // namespace faultline::races

int main(int argc, char** argv) {
  return faultline::races::Main({argv + 1, argv + argc});
}
