#include "faults/apply/simulator_checks.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/string_view.h"
#include "faults/plan/format.h"
#include "faults/plan/words.h"
#include "verbs_sim/profile/profile.h"

namespace faultline::faults {
namespace {

absl::Status CheckDevice(std::string& device) {
  for (const absl::string_view name : sim::kBuiltInProfiles) {
    if (absl::EqualsIgnoreCase(name, device)) device = std::string(name);
  }
  absl::Status status = sim::LoadProfile(device).status();
  if (status.ok() || device.find_first_of("/.") != std::string::npos) {
    return status;
  }
  return absl::InvalidArgumentError(
      UnknownWord("device", device, sim::kBuiltInProfiles));
}

absl::Status CheckSetting(Setting& setting) {
  sim::Profile profile;
  const absl::Status status = profile.Set(setting.key, setting.value);
  if (status.ok()) {
    setting.value = profile.Get(setting.key);
    return status;
  }
  std::vector<absl::string_view> keys;
  for (const sim::SettingInfo& info : sim::AllSettings()) {
    keys.push_back(info.key);
    if (info.key != setting.key) continue;
    if (info.words.empty()) return status;
    const std::vector<absl::string_view> words(info.words.begin(),
                                               info.words.end());
    return absl::InvalidArgumentError(
        UnknownWord(absl::StrCat("value of ", info.key), setting.value, words));
  }
  return absl::NotFoundError(UnknownWord("setting", setting.key, keys));
}

// The most devices that `host` can have; any host, if that is empty.
uint64_t MostDevices(const Plan& plan, const std::string& host) {
  sim::Profile profile =
      sim::LoadProfile(plan.device.empty() ? "strict" : plan.device)
          .value_or(sim::Profile());
  uint64_t most = profile.devices;
  for (const Setting& setting : plan.settings) {
    const bool applies =
        setting.host.empty() || host.empty() || setting.host == host;
    if (applies && profile.Set(setting.key, setting.value).ok()) {
      most = std::max(most, profile.devices);
    }
  }
  return most;
}

absl::Status CheckDeviceName(const Plan& plan, const std::string& host,
                             const std::string& dev, absl::string_view line) {
  std::vector<std::string> devices(MostDevices(plan, host));
  for (size_t i = 0; i < devices.size(); ++i) {
    devices[i] = absl::StrCat("sim", i);
    if (devices[i] == dev) return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      absl::StrCat("'", line, "' names no device; the host has ",
                   devices.empty() ? "none" : absl::StrJoin(devices, ", "),
                   ", and `set devices=N` gives it more"));
}

}  // namespace

absl::Status CheckDeviceNames(const Plan& plan) {
  absl::Status status;
  for (const Setting& setting : plan.settings) {
    if (setting.dev.empty()) continue;
    status.Update(CheckDeviceName(plan, setting.host, setting.dev,
                                  FormatSetting(setting)));
  }
  for (const Rule& rule : plan.rules) {
    if (rule.select.dev.empty() || rule.optional ||
        rule.schedule.kind != Schedule::Kind::kChance) {
      continue;
    }
    status.Update(CheckDeviceName(plan, rule.select.host, rule.select.dev,
                                  FormatRule(rule)));
  }
  return status;
}

ParseOptions SimulatorChecks() {
  return {.check_device = CheckDevice, .check_setting = CheckSetting};
}

}  // namespace faultline::faults
