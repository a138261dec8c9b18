#include "transport/device/path.h"

#include <arpa/inet.h>
#include <endian.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <tuple>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "transport/verbs/names.h"
#include "transport/verbs/verb_status.h"

namespace faultline::internal {
namespace {

// An IPv4 address is the last four bytes of a GID that starts like this.
constexpr Gid kIpv4Prefix = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
constexpr int kIpv4PrefixBits = 96;
// libibverbs refuses a larger array.
constexpr size_t kMaxGidEntries = UINT16_MAX / sizeof(ibv_gid_entry);

int CommonBits(const Gid& a, const Gid& b) {
  for (size_t i = 0; i < a.size(); ++i) {
    const auto difference = static_cast<uint8_t>(a[i] ^ b[i]);
    if (difference != 0) {
      return static_cast<int>(i) * 8 + std::countl_zero(difference);
    }
  }
  return 128;
}

bool IsIpv4(const Gid& gid) {
  return CommonBits(gid, kIpv4Prefix) >= kIpv4PrefixBits;
}

bool IsLinkLocal(const Gid& gid) {
  return gid[0] == 0xfe && (gid[1] & 0xc0) == 0x80;
}

// What a GID is chosen by, beside the options.
struct GidPreferences {
  // A GID table lists the addresses of every network namespace on the device.
  std::vector<Gid> in_namespace;
  BootstrapEnds bootstrap;
  std::optional<PortAddress> peer;
};

// Whether it is the bootstrap socket's address; whether this namespace has it;
// and how well it suits otherwise. Higher is better.
using GidRank = std::tuple<bool, bool, int>;

// Nothing if `entry` cannot be used.
std::optional<GidRank> RankGid(const ibv_gid_entry& entry,
                               const GidPreferences& wishes) {
  const Gid gid = ToGid(entry.gid);
  const bool bootstraps = gid == wishes.bootstrap.local;
  const bool ours = std::ranges::count(wishes.in_namespace, gid) != 0;
  const std::optional<PortAddress>& peer = wishes.peer;
  if (!peer.has_value()) {
    return GidRank(bootstraps, ours,
                   (entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? 4 : 0) +
                       (IsIpv4(gid) ? 2 : 0) + (IsLinkLocal(gid) ? 0 : 1));
  }
  if (entry.gid_type != peer->gid_type || IsIpv4(gid) != IsIpv4(peer->gid)) {
    return std::nullopt;
  }
  // The stream shows a route only between its own two addresses.
  return GidRank(bootstraps && peer->gid == wishes.bootstrap.peer, ours,
                 CommonBits(gid, peer->gid));
}

std::vector<Gid> GidsOfNamespace(Platform& platform) {
  std::vector<Gid> gids;
  for (const std::string& address : platform.InterfaceAddresses()) {
    if (const std::optional<Gid> gid = ParseGid(address)) gids.push_back(*gid);
  }
  return gids;
}

absl::StatusOr<ibv_gid_entry> ChooseGid(
    const std::vector<ibv_gid_entry>& entries, const NetworkOptions& options,
    const GidPreferences& wishes) {
  const std::optional<Subnet> subnet = Subnet::Parse(options.gid_subnet);
  const ibv_gid_entry* best = nullptr;
  std::optional<GidRank> best_rank;
  for (const ibv_gid_entry& entry : entries) {
    if (options.gid_index >= 0 &&
        std::cmp_not_equal(entry.gid_index, options.gid_index)) {
      continue;
    }
    if (subnet.has_value() && !subnet->Contains(ToGid(entry.gid))) continue;
    const std::optional<GidRank> rank = RankGid(entry, wishes);
    if (rank > best_rank) {
      best = &entry;
      best_rank = rank;
    }
  }
  if (best != nullptr) return *best;

  std::string message = "it has no GID";
  if (options.gid_index >= 0) {
    absl::StrAppend(&message, " at gid_index ", options.gid_index);
  }
  if (subnet.has_value()) {
    absl::StrAppend(&message, " in gid_subnet ", options.gid_subnet);
  }
  if (wishes.peer.has_value()) {
    absl::StrAppend(&message, " of the same type as the peer's ",
                    FormatGid(wishes.peer->gid));
  }
  return absl::UnavailableError(message);
}

bool CanTalk(uint16_t a, uint16_t b) {
  return PartitionOf(a) == PartitionOf(b) && ((a | b) & kFullMember) != 0;
}

absl::Status CheckPort(const ibv_port_attr& attr,
                       const NetworkOptions& options) {
  if (options.gid_index >= attr.gid_tbl_len) {
    return absl::InvalidArgumentError(
        absl::StrCat("gid_index ", options.gid_index,
                     " is beyond its table of ", attr.gid_tbl_len, " GIDs"));
  }
  if (attr.state != IBV_PORT_ACTIVE) {
    return absl::UnavailableError(
        absl::StrCat("it is ", kPortStateNames.Name(attr.state)));
  }
  if (options.mtu > MtuBytes(attr.active_mtu)) {
    return absl::InvalidArgumentError(absl::StrCat("mtu ", options.mtu,
                                                   " is above its active MTU ",
                                                   MtuBytes(attr.active_mtu)));
  }
  return absl::OkStatus();
}

}  // namespace

std::optional<Subnet> Subnet::Parse(absl::string_view text) {
  const size_t slash = text.find('/');
  Subnet subnet;
  if (slash == absl::string_view::npos ||
      !absl::SimpleAtoi(text.substr(slash + 1), &subnet.bits) ||
      subnet.bits < 0 || subnet.bits > 128) {
    return std::nullopt;
  }
  const std::optional<Gid> prefix = ParseGid(text.substr(0, slash));
  if (!prefix.has_value()) return std::nullopt;
  subnet.prefix = *prefix;
  if (!absl::StrContains(text, ':')) subnet.bits += kIpv4PrefixBits;
  if (subnet.bits > 128) return std::nullopt;
  return subnet;
}

bool Subnet::Contains(const Gid& gid) const {
  return CommonBits(gid, prefix) >= bits;
}

std::optional<Gid> ParseGid(absl::string_view text) {
  const std::string address(text);
  Gid gid = kIpv4Prefix;
  if (inet_pton(AF_INET, address.c_str(), &gid[12]) == 1 ||
      inet_pton(AF_INET6, address.c_str(), gid.data()) == 1) {
    return gid;
  }
  return std::nullopt;
}

std::string FormatGid(const Gid& gid) {
  std::array<char, INET6_ADDRSTRLEN> text = {};
  const bool ipv4 = IsIpv4(gid);
  inet_ntop(ipv4 ? AF_INET : AF_INET6, &gid[ipv4 ? 12 : 0], text.data(),
            text.size());
  return text.data();
}

absl::StatusOr<ibv_port_attr> PortQuery::Attributes() const {
  ibv_port_attr attr = {};
  const int error =
      ErrnoOf(Verb::kQueryPort, verbs_.QueryPort(context_, port_, &attr));
  if (error != 0) return VerbStatus(Verb::kQueryPort, error);
  return attr;
}

absl::StatusOr<std::vector<ibv_gid_entry>> PortQuery::Gids() const {
  std::vector<ibv_gid_entry> entries(16);
  for (;;) {
    const ssize_t count =
        verbs_.QueryGidTable(context_, entries.data(), entries.size(), 0);
    const int error = ErrnoOf(Verb::kQueryGidTable, count);
    if (error == 0) {
      entries.resize(static_cast<size_t>(count));
      break;
    }
    // EINVAL is how it says that the array is too small.
    if (error != EINVAL || entries.size() >= kMaxGidEntries) {
      return VerbStatus(Verb::kQueryGidTable, error);
    }
    entries.resize(std::min(entries.size() * 32, kMaxGidEntries));
  }
  std::erase_if(entries, [this](const ibv_gid_entry& entry) {
    return entry.port_num != port_;
  });
  return entries;
}

absl::StatusOr<Path> PortQuery::ChoosePath(
    const NetworkOptions& options, Platform& platform,
    const std::optional<PortAddress>& peer,
    const BootstrapEnds& bootstrap) const {
  const absl::StatusOr<ibv_port_attr> attr = Attributes();
  if (!attr.ok()) return attr.status();
  if (absl::Status fit = CheckPort(*attr, options); !fit.ok()) return fit;
  const absl::StatusOr<std::vector<ibv_gid_entry>> entries = Gids();
  if (!entries.ok()) return entries.status();
  const bool roce = attr->link_layer == IBV_LINK_LAYER_ETHERNET;
  const absl::StatusOr<ibv_gid_entry> entry = ChooseGid(
      *entries, options,
      {roce ? GidsOfNamespace(platform) : std::vector<Gid>(), bootstrap, peer});
  if (!entry.ok()) return entry.status();
  const absl::StatusOr<PkeySlot> slot =
      roce ? PkeySlot() : FindPkey(options, attr->pkey_tbl_len, peer);
  if (!slot.ok()) return slot.status();

  ibv_mtu mtu = attr->active_mtu;
  while (options.mtu != 0 && MtuBytes(mtu) > options.mtu) {
    mtu = static_cast<ibv_mtu>(mtu - 1);
  }
  return Path{
      .address = {.gid = ToGid(entry->gid),
                  .gid_type = static_cast<ibv_gid_type>(entry->gid_type),
                  .lid = attr->lid,
                  .mtu = mtu,
                  .max_message_bytes = attr->max_msg_sz != 0
                                           ? attr->max_msg_sz
                                           : kAssumedMaxMessageBytes,
                  .pkey = slot->pkey},
      .gid_index = static_cast<int>(entry->gid_index),
      .needs_grh = roce || (attr->flags & IBV_QPF_GRH_REQUIRED) != 0,
      .pkey_index = slot->index,
      .pkey_table_length = roce ? 0 : attr->pkey_tbl_len};
}

absl::StatusOr<PkeySlot> PortQuery::FindPkey(
    const NetworkOptions& options, int table_length,
    const std::optional<PortAddress>& peer) const {
  const int wanted = options.pkey;
  const uint16_t peer_pkey = peer.has_value() ? peer->pkey : 0;
  // A peer that names no key uses its first, and expects the same of this end.
  if (peer.has_value() && peer_pkey == 0 && wanted == 0) table_length = 1;
  std::optional<PkeySlot> limited;
  std::string unfit;
  for (int index = 0; index < table_length; ++index) {
    __be16 raw = 0;
    const int error = ErrnoOf(Verb::kQueryPkey,
                              verbs_.QueryPkey(context_, port_, index, &raw));
    if (error != 0) return VerbStatus(Verb::kQueryPkey, error);
    const uint16_t pkey = be16toh(raw);
    if (PartitionOf(pkey) == 0 ||
        (wanted != 0 && PartitionOf(pkey) != PartitionOf(wanted))) {
      continue;
    }
    const PkeySlot slot = {pkey, static_cast<uint16_t>(index)};
    if (peer_pkey != 0 && !CanTalk(pkey, peer_pkey)) {
      absl::StrAppendFormat(&unfit, " %#06x", pkey);
    } else if ((pkey & kFullMember) != 0) {
      return slot;
    } else if (!limited.has_value()) {
      limited = slot;
    }
  }
  if (limited.has_value()) return *limited;
  if (!unfit.empty()) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "the P_Key %#06x cannot talk to any of:%s; the two ends need the same "
        "partition (the option pkey), and one of them full membership",
        peer_pkey, unfit));
  }
  // The subnet manager may yet add it.
  return absl::UnavailableError(
      wanted == 0 ? "it is in no partition"
                  : absl::StrFormat("it is not in the partition of pkey %#06x",
                                    wanted));
}

absl::StatusOr<int> PortQuery::FindGidIndex(const PortAddress& address) const {
  const absl::StatusOr<std::vector<ibv_gid_entry>> entries = Gids();
  if (!entries.ok()) return entries.status();
  for (const ibv_gid_entry& entry : *entries) {
    if (entry.gid_type == address.gid_type && ToGid(entry.gid) == address.gid) {
      return static_cast<int>(entry.gid_index);
    }
  }
  return absl::UnavailableError(
      absl::StrCat("it has lost the GID ", FormatGid(address.gid)));
}

}  // namespace faultline::internal
