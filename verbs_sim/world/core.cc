#include "verbs_sim/world/core.h"

#include <execinfo.h>

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/debugging/symbolize.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace faultline::sim {
namespace {

// A finding lists the first faults, which are often the cause, and the latest.
constexpr size_t kFirstFaultsKept = 4;
constexpr size_t kFaultsKept = 12;

constexpr int kMaxFrames = 40;

// Frames above the caller's that say nothing about the code under test.
bool IsMachinery(absl::string_view function) {
  for (const char* prefix :
       {"faultline::sim::", "faultline::faults::", "faultline::abi::",
        "faultline::ForwardingVerbs::", "faultline::internal::RecordingVerbs::",
        "std::", "absl::", "__libc_start"}) {
    if (absl::StartsWith(function, prefix)) return true;
  }
  // A lambda inside a function of librdmacm.
  if (absl::StartsWith(function, "rdma_") &&
      absl::StrContains(function, "::{lambda"))
    return true;
  return function == "_start" || function == "faultline_fiber_base";
}

}  // namespace

Core::Core(const WorldOptions& options)
    : options_(options), choices_(options.seed), scheduler_(*this) {}

Core::~Core() { scheduler_.Shutdown(); }

HostId Core::AddHost(absl::string_view name) {
  const HostId host = host_count();
  host_ids_.emplace(host_names_.emplace_back(name), host);
  return host;
}

HostId Core::FindHost(absl::string_view name) const {
  const auto entry = host_ids_.find(name);
  return entry == host_ids_.end() ? kNoHost : entry->second;
}

void Core::Report(Finding finding) {
  finding.time_ns = now();
  if (finding.faults.empty()) {
    finding.faults = faults_;
    if (faults_left_out_ > 0) {
      finding.faults.insert(finding.faults.begin() + kFirstFaultsKept,
                            absl::StrCat("(", faults_left_out_, " more)"));
    }
  }
  if (tracing()) {
    const TraceField fields[] = {{"finding", FindingKindName(finding.kind)},
                                 {"object", finding.object},
                                 {"message", finding.message}};
    options_.trace->Write({now(), finding.host, "finding", fields});
  }
  findings_.push_back(finding);
  for (const auto& observer : finding_observers_) observer(finding);
}

void Core::OnFinding(std::function<void(const Finding&)> observer) {
  finding_observers_.push_back(std::move(observer));
}

void Core::NoteFault(std::string description) {
  if (faults_.size() == kFaultsKept) {
    faults_.erase(faults_.begin() + kFirstFaultsKept);
    ++faults_left_out_;
  }
  faults_.push_back(std::move(description));
}

void Core::Trace(HostId host, absl::string_view kind,
                 absl::Span<const TraceField> fields) {
  if (!tracing()) return;
  const absl::string_view name =
      host == kNoHost ? absl::string_view() : absl::string_view(HostName(host));
  options_.trace->Write({now(), name, kind, fields});
}

uint32_t Core::CaptureStack() {
  std::vector<void*> frames(kMaxFrames);
  frames.resize(backtrace(frames.data(), kMaxFrames));
  const auto [entry, is_new] = stack_numbers_.try_emplace(
      std::move(frames), static_cast<uint32_t>(stacks_.size() + 1));
  if (is_new) stacks_.push_back(&entry->first);
  return entry->second;
}

std::string Core::Describe(const Origin& origin) const {
  return absl::StrCat("by ", scheduler_.TaskName(origin.task), " at ",
                      FormatNanos(origin.time));
}

std::string Core::StackOf(const Origin& origin) const {
  std::string text;
  if (origin.stack == 0) return text;
  for (void* return_address : *stacks_[origin.stack - 1]) {
    char function[512];
    if (absl::Symbolize(static_cast<char*>(return_address) - 1, function,
                        sizeof(function)) &&
        !IsMachinery(function)) {
      absl::StrAppend(&text, "    in ", function, "\n");
    }
  }
  return text;
}

}  // namespace faultline::sim
