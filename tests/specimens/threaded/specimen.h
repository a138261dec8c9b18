// Races between the threads of a server and its client, each with a twin that
// is free of it. "F12" and the like are cases of docs/field-cases.md.
#ifndef FAULTLINE_TESTS_SPECIMENS_THREADED_SPECIMEN_H_
#define FAULTLINE_TESTS_SPECIMENS_THREADED_SPECIMEN_H_

#include <string_view>
#include <vector>

#include "tests/specimens/threaded/rig.h"

namespace faultline::races {

// The main thread of one process. Returns whether its job was done.
using Side = bool (*)(const Peer& peer, bool fixed);

struct Specimen {
  std::string_view name;
  Side server;
  Side client;
};

std::vector<Specimen> TeardownRaces();
std::vector<Specimen> EventRaces();
std::vector<Specimen> DataPathRaces();

// Correct sides, for a specimen whose race is in the other one.

// Takes a while over one call, and stays until the client has gone.
inline bool AnswerOnce(const Peer& peer, bool /*fixed*/) {
  Connection connection(peer);
  if (!connection.Open() || !connection.Answer(kWhile)) return false;
  peer.AwaitExit();
  return true;
}

// Makes one call, and disconnects.
inline bool CallOnce(const Peer& peer, bool /*fixed*/) {
  Connection connection(peer);
  return connection.Open() && connection.Call();
}

}  // namespace faultline::races

#endif  // FAULTLINE_TESTS_SPECIMENS_THREADED_SPECIMEN_H_
