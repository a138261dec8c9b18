#include "faults/trace/replay_device.h"

#include <infiniband/verbs.h>

#include <algorithm>
#include <cstdint>
#include <set>
#include <tuple>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "faults/plan/parse.h"
#include "verbs_sim/profile/profile.h"

namespace faultline::faults {
namespace {

// Results of query_device that are settings of the same name.
constexpr absl::string_view kRecordedLimits[] = {
    "max_qp_wr", "max_sge", "max_cqe", "max_qp_rd_atom", "max_qp_init_rd_atom"};

// A trace is never allowed to name a file.
std::string NearestProfile(const Recording& recording) {
  for (const absl::string_view profile : sim::kBuiltInProfiles) {
    if (const TraceLine* run = recording.simulation()) {
      if (run->Text("device") == profile) return std::string(profile);
      continue;
    }
    const auto vendor =
        static_cast<int64_t>(sim::LoadProfile(profile)->vendor_id);
    for (const RecordedCall& call : recording.calls()) {
      if (!call.succeeded() || internal::IsDataPath(call.verb)) continue;
      if (absl::StartsWith(call.end->Text("dev"), profile) ||
          call.end->Number("vendor_id") == vendor) {
        return std::string(profile);
      }
    }
  }
  return "strict";
}

std::map<size_t, int> NumberDevices(const Recording& recording) {
  std::map<size_t, int> numbers;
  std::map<absl::string_view, std::map<absl::string_view, int>> by_host;
  for (const RecordedObject& object : recording.objects()) {
    if (!object.is(internal::HandleKind::kContext)) continue;
    absl::string_view name = object.made_by->end->Text("dev");
    auto& known = by_host[object.process->host];
    int number = known.emplace(name, known.size()).first->second;
    if (int own = 0; absl::ConsumePrefix(&name, "sim") &&
                     absl::SimpleAtoi(name, &own) && own >= 0 && own < 1024) {
      number = own;
    }
    numbers[object.index] = number;
  }
  return numbers;
}

std::vector<Setting> RecordedSettings(const Recording& recording) {
  std::vector<Setting> settings;
  for (const TraceLine& line : recording.trace().lines) {
    if (line.kind() != "setting") continue;
    const absl::StatusOr<Plan> plan = ParsePlan(line.Text("line"));
    if (!plan.ok()) continue;
    settings.insert(settings.end(), plan->settings.begin(),
                    plan->settings.end());
  }
  return settings;
}

// Gathers what a trace shows of each device.
class ObservedLimits {
 public:
  explicit ObservedLimits(const ReplayDevice& replay_device)
      : replay_device_(replay_device) {}

  void Add(const RecordedCall& call) {
    const RecordedObject* object =
        call.made != nullptr ? call.made : call.subject;
    if (!call.succeeded() || object == nullptr) return;
    host_ = PlanHostName(call.process->host);
    device_ = replay_device_.DeviceOf(*object);
    if (const auto it = replay_device_.devices.find(object->index);
        it != replay_device_.devices.end()) {
      Raise("", "devices", it->second + 1);
    }
    if (internal::IsDestroy(call.verb) && dead_.contains(&object->context())) {
      if (call.verb != Verb::kCloseDevice &&
          call.verb != Verb::kDestroyCompChannel)
        Raise("", "allow_disassoc_destroy", 1);
    } else if (call.family() == Verb::kQueryDevice) {
      for (const absl::string_view key : kRecordedLimits) {
        if (call.end->Has(key)) Raise(device_, key, call.end->Number(key));
      }
    } else if (call.verb == Verb::kQueryPort) {
      Raise(device_, "ports", call.begin->Number("port"));
      Raise(device_, "mtu", MtuBytes(call.end->Number("active_mtu")));
      if (call.end->Number("link_layer") == IBV_LINK_LAYER_INFINIBAND) {
        Raise(device_, "link_layer", 1);
      }
    } else if (call.verb == Verb::kModifyQp) {
      Raise(device_, "ports", call.begin->Number("port", 1));
      if (call.begin->Number("is_global", 1) == 0) {
        Raise(device_, "link_layer", 1);
      }
      // Only a lower bound, and only if the port was never asked.
      int64_t& used = mtu_used_[{host_, device_, "mtu"}];
      used = std::max(used, MtuBytes(call.begin->Number("path_mtu")));
    }
  }

  void NoteDeath(const RecordedObject* context) { dead_.insert(context); }

  // Those that differ from `profile`, and that the simulator can take.
  std::vector<Setting> Settings(const sim::Profile& profile) {
    for (const auto& [key, mtu] : mtu_used_) {
      if (mtu > static_cast<int64_t>(profile.mtu)) facts_.emplace(key, mtu);
    }
    std::vector<Setting> settings;
    for (const auto& [where, number] : facts_) {
      const auto& [host, device, key] = where;
      std::string value = absl::StrCat(number);
      if (key == "link_layer") value = "infiniband";
      if (key == "allow_disassoc_destroy") value = "on";
      sim::Profile changed = profile;
      if (!changed.Set(key, value).ok()) continue;
      if (changed.Get(key) == profile.Get(key)) continue;
      const bool only_device = facts_[{host, "", "devices"}] <= 1;
      settings.push_back(
          {host, only_device ? "" : device, std::string(key), value});
    }
    return settings;
  }

 private:
  using Key = std::tuple<std::string, std::string, absl::string_view>;

  static int64_t MtuBytes(int64_t mtu) {
    return mtu >= IBV_MTU_256 && mtu <= IBV_MTU_4096 ? int64_t{128} << mtu : 0;
  }

  void Raise(const std::string& device, absl::string_view key, int64_t value) {
    facts_.emplace(Key{host_, "", "devices"}, 1);
    int64_t& known = facts_[{host_, device, key}];
    known = std::max(known, value);
  }

  const ReplayDevice& replay_device_;
  std::string host_;
  std::string device_;
  std::map<Key, int64_t> facts_;
  std::map<Key, int64_t> mtu_used_;
  std::set<const RecordedObject*> dead_;
};

}  // namespace

std::string ReplayDevice::DeviceOf(const RecordedObject& object) const {
  const auto it = devices.find(object.context().index);
  return absl::StrCat("sim", it == devices.end() ? 0 : it->second);
}

absl::StatusOr<ReplayDevice> ChooseReplayDevice(const Recording& recording,
                                                absl::string_view profile) {
  ReplayDevice replay_device{.devices = NumberDevices(recording)};
  replay_device.plan.device =
      profile.empty() ? NearestProfile(recording) : std::string(profile);
  const absl::StatusOr<sim::Profile> base =
      sim::LoadProfile(replay_device.plan.device);
  if (!base.ok()) return base.status();
  if (const TraceLine* run = recording.simulation()) {
    replay_device.plan.seed = static_cast<uint64_t>(run->Number("seed"));
    replay_device.plan.settings = RecordedSettings(recording);
    return replay_device;
  }
  ObservedLimits facts(replay_device);
  for (const TraceLine& line : recording.trace().lines) {
    if (const RecordedCall* call = recording.CallEndingAt(line)) {
      if (!internal::IsDataPath(call->verb)) facts.Add(*call);
    } else if (line.kind() == "event" && line.Text("type") == "DEVICE_FATAL") {
      facts.NoteDeath(recording.ObjectIn(line, "context"));
    }
  }
  replay_device.plan.settings = facts.Settings(*base);
  return replay_device;
}

std::string PlanHostName(absl::string_view host) {
  std::string name(host.empty() ? "host0" : host.substr(0, 63));
  for (char& letter : name) {
    const bool plain = absl::ascii_isalnum(static_cast<unsigned char>(letter));
    if (!plain && letter != '.' && letter != '-') letter = '_';
  }
  return name;
}

}  // namespace faultline::faults
