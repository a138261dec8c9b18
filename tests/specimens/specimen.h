// Small programs, each with a planted bug that only a fault can show, and a
// twin without it. Most follow a case of docs/field-cases.md.
#ifndef FAULTLINE_TESTS_SPECIMENS_SPECIMEN_H_
#define FAULTLINE_TESTS_SPECIMENS_SPECIMEN_H_

#include <cstdint>
#include <vector>

#include "tests/specimens/rig.h"
#include "verbs_sim/world/finding.h"

namespace faultline::specimens {

enum class Needs : uint8_t { kOneFault, kTwoFaults, kFaultAndOrder };

struct Specimen {
  const char* name;
  // Runs in a task, and returns whether the job was done. The rig is closed
  // afterwards.
  bool (*program)(Rig& rig, bool fixed);
  // What the search must come up with. It is told neither.
  sim::FindingKind finding;
  Needs needs;
};

std::vector<Specimen> TeardownSpecimens();
std::vector<Specimen> CompletionSpecimens();
std::vector<Specimen> RollbackSpecimens();
std::vector<Specimen> RaceSpecimens();

}  // namespace faultline::specimens

#define SPECIMEN(Program, finding, needs) \
  {#Program, &Program, sim::FindingKind::finding, Needs::needs}

#endif  // FAULTLINE_TESTS_SPECIMENS_SPECIMEN_H_
