// Profile files, and the built-in profiles, which are written the same way.
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "text/decoder.h"
#include "text/input_file.h"
#include "verbs_sim/profile/profile.h"

namespace faultline::sim {
namespace {

constexpr size_t kMaxFileBytes = 64 << 10;

constexpr absl::string_view kRxeProfile = R"(
# Soft-RoCE as observed on Linux 6.1.
vendor_id=0xffffff gid_table_len=1024 comp_vectors=2
max_qp_wr=1048576 max_sge=32 max_inline_data=512 max_cqe=32767
max_qp_rd_atom=128 max_qp_init_rd_atom=128 max_msg_sz=8MiB
rereg_mr=off timestamps=off device_memory=off

stale_errno=off check_attributes=off reuse_qp_numbers=off same_keys=on
queue_depth=hidden_slack round_cq_size=on inline_shares_sges=on
empty_regions=on invalidate_checks_qp=off

send_before_rts=refuse_but_queue rts_resumes_sends=off recv_in_error=defer
bad_wr_on_state_error=off bad_opcode=complete bad_atomic=refuse
send_slots=finished first_sge_always=off

retry_7_is_endless=on check_packet_length=off check_read_depth=off
ud_above_mtu=drop send_error_state=off

wcs_at_destroy=keep wcs_at_reset=keep junk_in_error_wcs=off
local_errors=operation imm_access_error=remote
grh_flag_when_connected=on imm_flag_on_sends=on cq_overrun=continue
packet_type_in_sl=off scatter_to_cqe=off retry_fatal_event=off
last_wqe_event=off responder_events=off unasked_drain_event=on
)";

constexpr absl::string_view kMlx5Profile = R"(
# ConnectX, from the source of rdma-core's provider and of Linux's driver.
# Unconfirmed on hardware. Limits come from firmware; these are as
# ibv_devinfo has shown them, but for max_mr and max_mw, which are at our most.
vendor_id=0x2c9 vendor_part_id=4119 gid_table_len=255 roce_v1_gids=on
max_qp=262144 max_qp_wr=32768 max_sge=30 max_inline_data=828
max_cq=16777216 max_pd=16777216 max_mr=4194304 max_mw=4194304
max_ah=2147483647 max_srq=8388608 max_mcast_grp=2097152 max_mcast_qp_attach=240
resize_srq=off

stale_errno=off reuse_qp_numbers=off same_keys=on
queue_depth=power_of_two send_queue_in_blocks=on round_cq_size=on

send_before_rts=enomem bad_opcode=refuse_unknown
oversized_post=enomem read_depth_zero=one vendor_errors=on
first_sge_always=off retry_fatal_event=off
)";

const Profile* FindBuiltIn(absl::string_view name) {
  if (absl::EqualsIgnoreCase(name, "strict")) {
    static constexpr Profile kStrict;
    return &kStrict;
  }
  if (absl::EqualsIgnoreCase(name, "rxe")) {
    static const Profile rxe = ParseProfile(kRxeProfile, name).value();
    return &rxe;
  }
  if (absl::EqualsIgnoreCase(name, "mlx5")) {
    static const Profile mlx5 = ParseProfile(kMlx5Profile, name).value();
    return &mlx5;
  }
  return nullptr;
}

std::string BuiltInNames() { return absl::StrJoin(kBuiltInProfiles, ", "); }

// `profile` is empty until a line gives it a base or a setting.
absl::Status ReadLine(const std::vector<absl::string_view>& words,
                      std::optional<Profile>& profile) {
  if (words[0] == "faultline-profile") {
    if (words.size() == 2 && words[1] == "1") return absl::OkStatus();
    return absl::InvalidArgumentError(
        "this release reads only 'faultline-profile 1'");
  }
  if (words[0] == "base") {
    if (profile.has_value()) {
      return absl::InvalidArgumentError(
          "'base' must come once, before every setting");
    }
    const Profile* base = words.size() == 2 ? FindBuiltIn(words[1]) : nullptr;
    if (base == nullptr) {
      return absl::InvalidArgumentError(
          absl::StrCat("'base' takes one of ", BuiltInNames()));
    }
    profile = *base;
    return absl::OkStatus();
  }
  if (!profile.has_value()) profile = Profile();
  for (const absl::string_view word : words) {
    if (!absl::StrContains(word, '=')) {
      return absl::InvalidArgumentError(
          absl::StrCat("expected KEY=VALUE, not '",
                       absl::CHexEscape(word.substr(0, 64)), "'"));
    }
    const std::pair<absl::string_view, absl::string_view> setting =
        absl::StrSplit(word, absl::MaxSplits('=', 1));
    absl::Status status = profile->Set(setting.first, setting.second);
    if (!status.ok()) return status;
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Profile> ParseProfile(absl::string_view text,
                                     absl::string_view file) {
  if (text.size() > kMaxFileBytes) {
    return absl::InvalidArgumentError(absl::StrCat(
        file, ": a profile may have at most ", kMaxFileBytes >> 10, " KiB"));
  }
  absl::StatusOr<std::string> lines = DecodeText(std::string(text));
  if (!lines.ok()) {
    return absl::InvalidArgumentError(
        absl::StrCat(file, ": ", lines.status().message()));
  }
  // The last is a no-break space, which comes with text pasted from a page.
  absl::StrReplaceAll({{"\r\n", "\n"}, {"\r", "\n"}, {"\xc2\xa0", " "}},
                      &*lines);
  std::optional<Profile> profile;
  int number = 0;
  for (const absl::string_view line : absl::StrSplit(*lines, '\n')) {
    ++number;
    const std::vector<absl::string_view> words =
        absl::StrSplit(line.substr(0, line.find('#')), absl::ByAnyChar(" \t"),
                       absl::SkipEmpty());
    if (words.empty()) continue;
    if (const absl::Status status = ReadLine(words, profile); !status.ok()) {
      return absl::InvalidArgumentError(
          absl::StrCat(file, ":", number, ": ", status.message()));
    }
  }
  return profile.value_or(Profile());
}

absl::StatusOr<Profile> LoadProfile(absl::string_view name_or_path) {
  if (const Profile* built_in = FindBuiltIn(name_or_path)) return *built_in;
  const std::string path(name_or_path);
  // A profile may be loaded many times, which standard input cannot be.
  const absl::StatusOr<std::string> text =
      ReadInput(path == "-" ? "./-" : path, kMaxFileBytes);
  if (!text.ok()) {
    return absl::NotFoundError(absl::StrCat(
        "'", absl::CHexEscape(path), "' is neither a built-in profile (",
        BuiltInNames(), ") nor a readable file: ", text.status().message()));
  }
  return ParseProfile(*text, path);
}

}  // namespace faultline::sim
