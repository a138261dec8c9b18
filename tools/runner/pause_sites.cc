#include "tools/runner/pause_sites.h"

#include <algorithm>
#include <array>
#include <map>
#include <string>
#include <utility>

#include "absl/strings/string_view.h"

namespace faultline::runner {
namespace {

// The peer can see that these are late, or act while the caller has yet to look
// at its buffers.
constexpr auto kSeenBefore =
    std::to_array<absl::string_view>({"post_send",
                                      "post_recv",
                                      "post_srq_recv",
                                      "poll_cq",
                                      "req_notify_cq",
                                      "modify_qp",
                                      "destroy_qp",
                                      "dereg_mr",
                                      "dealloc_mw",
                                      "bind_mw",
                                      "rdma_listen",
                                      "rdma_connect",
                                      "rdma_accept",
                                      "rdma_reject",
                                      "rdma_establish",
                                      "rdma_disconnect",
                                      "rdma_destroy_qp",
                                      "rdma_destroy_id",
                                      "listen",
                                      "connect",
                                      "write",
                                      "send",
                                      "futex_wake",
                                      "futex_wait",
                                      "kill",
                                      "shutdown",
                                      "close",
                                      "exit"});
constexpr auto kSeenAfter = std::to_array<absl::string_view>(
    {"post_send", "post_recv", "poll_cq", "write", "send"});

struct ProcessSteps {
  std::vector<faults::Site*> before_listening;
  bool listens = false;
  bool has_threads = false;
};

}  // namespace

void ExcludeIdleSteps(std::vector<faults::Site>& sites) {
  std::map<std::pair<std::string, std::string>, ProcessSteps> processes;
  for (faults::Site& site : sites) {
    if (site.stage != faults::FaultStage::kStep) continue;
    const faults::Selectors& step = site.rule.select;
    ProcessSteps& process = processes[{step.host, step.process}];
    if (!process.listens) process.before_listening.push_back(&site);
    process.listens |= step.call == "listen" || step.call == "rdma_listen";
    process.has_threads |= step.thread != 1 || step.call == "clone";
    site.excluded = !process.has_threads &&
                    (site.rule.where == faults::Noun::kBefore
                         ? std::ranges::count(kSeenBefore, step.call)
                         : std::ranges::count(kSeenAfter, step.call)) == 0;
  }
  for (const auto& [name, process] : processes) {
    if (!process.listens || processes.size() == 1) continue;
    for (faults::Site* site : process.before_listening) site->excluded = true;
  }
}

}  // namespace faultline::runner
