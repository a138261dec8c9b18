#include "faults/apply/simulator_checks.h"

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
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

}  // namespace

ParseOptions SimulatorChecks() {
  return {.check_device = CheckDevice, .check_setting = CheckSetting};
}

}  // namespace faultline::faults
