#include "verbs_sim/verbs/table.h"

#include <cassert>

#include "transport/verbs/verb.h"
#include "transport/verbs/verb_list.h"
#include "verbs_sim/verbs/entry_points.h"

namespace faultline::sim::nic {
namespace {

struct ProcessVerbs final : Verbs {
  explicit ProcessVerbs(Process& process) : process(process) {}

#define FAULTLINE_AFTER_CALL(...) (call __VA_OPT__(, ) __VA_ARGS__)
#define FAULTLINE_DEFINE(Method, name, family, convention, Result, params, \
                         args)                                             \
  Result Method params override {                                          \
    VerbCall call(process, Verb::k##Method);                               \
    return nic::Method FAULTLINE_AFTER_CALL args;                          \
  }
  FAULTLINE_VERB_LIST(FAULTLINE_DEFINE)
#undef FAULTLINE_DEFINE
#undef FAULTLINE_AFTER_CALL

  Process& process;
};

}  // namespace

std::unique_ptr<Verbs> NewVerbsTable(Process& process) {
  return std::make_unique<ProcessVerbs>(process);
}

Process& ProcessOf(Verbs& table) {
  assert(dynamic_cast<ProcessVerbs*>(&table) != nullptr);
  return static_cast<ProcessVerbs&>(table).process;
}

}  // namespace faultline::sim::nic
