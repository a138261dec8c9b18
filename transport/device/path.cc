#include "transport/device/path.h"

#include <arpa/inet.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstring>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "transport/verbs/names.h"
#include "transport/verbs/verb_status.h"

namespace faultline::internal {
namespace {

// An IPv4 address is the last four bytes of a GID that starts like this.
constexpr Gid kIpv4Prefix = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
constexpr int kIpv4PrefixBits = 96;
constexpr size_t kMaxGidEntries = 1 << 14;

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

// Higher is better; negative if `entry` cannot be used.
int ScoreGid(const ibv_gid_entry& entry,
             const std::optional<PortAddress>& peer) {
  const Gid gid = ToGid(entry.gid);
  if (peer.has_value()) {
    if (entry.gid_type != peer->gid_type || IsIpv4(gid) != IsIpv4(peer->gid)) {
      return -1;
    }
    return CommonBits(gid, peer->gid);
  }
  return (entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? 4 : 0) +
         (IsIpv4(gid) ? 2 : 0) + (IsLinkLocal(gid) ? 0 : 1);
}

absl::StatusOr<ibv_gid_entry> ChooseGid(
    const std::vector<ibv_gid_entry>& entries, const NetworkOptions& options,
    const std::optional<PortAddress>& peer) {
  const std::optional<Subnet> subnet = Subnet::Parse(options.gid_subnet);
  const ibv_gid_entry* best = nullptr;
  int best_score = -1;
  for (const ibv_gid_entry& entry : entries) {
    if (options.gid_index >= 0 &&
        std::cmp_not_equal(entry.gid_index, options.gid_index)) {
      continue;
    }
    if (subnet.has_value() && !subnet->Contains(ToGid(entry.gid))) continue;
    const int score = ScoreGid(entry, peer);
    if (score > best_score) {
      best = &entry;
      best_score = score;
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
  if (peer.has_value()) {
    absl::StrAppend(&message, " of the same type as the peer's ",
                    FormatGid(peer->gid));
  }
  return absl::UnavailableError(message);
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
  const std::string address(text.substr(0, slash));
  subnet.prefix = kIpv4Prefix;
  if (inet_pton(AF_INET, address.c_str(), &subnet.prefix[12]) == 1) {
    subnet.bits += kIpv4PrefixBits;
  } else if (inet_pton(AF_INET6, address.c_str(), subnet.prefix.data()) != 1) {
    return std::nullopt;
  }
  if (subnet.bits > 128) return std::nullopt;
  return subnet;
}

bool Subnet::Contains(const Gid& gid) const {
  return CommonBits(gid, prefix) >= bits;
}

Gid ToGid(const ibv_gid& gid) {
  Gid bytes;
  std::memcpy(bytes.data(), gid.raw, bytes.size());
  return bytes;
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
    entries.resize(entries.size() * 32);
  }
  std::erase_if(entries, [this](const ibv_gid_entry& entry) {
    return entry.port_num != port_;
  });
  return entries;
}

absl::StatusOr<Path> PortQuery::ChoosePath(
    const NetworkOptions& options,
    const std::optional<PortAddress>& peer) const {
  const absl::StatusOr<ibv_port_attr> attr = Attributes();
  if (!attr.ok()) return attr.status();
  if (absl::Status fit = CheckPort(*attr, options); !fit.ok()) return fit;
  const absl::StatusOr<std::vector<ibv_gid_entry>> entries = Gids();
  if (!entries.ok()) return entries.status();
  const absl::StatusOr<ibv_gid_entry> entry =
      ChooseGid(*entries, options, peer);
  if (!entry.ok()) return entry.status();

  ibv_mtu mtu = attr->active_mtu;
  while (options.mtu != 0 && MtuBytes(mtu) > options.mtu) {
    mtu = static_cast<ibv_mtu>(mtu - 1);
  }
  return Path{
      .address = {.gid = ToGid(entry->gid),
                  .gid_type = static_cast<ibv_gid_type>(entry->gid_type),
                  .lid = attr->lid,
                  .mtu = mtu,
                  .max_message_bytes = attr->max_msg_sz},
      .gid_index = static_cast<int>(entry->gid_index),
      .needs_grh = attr->link_layer == IBV_LINK_LAYER_ETHERNET ||
                   (attr->flags & IBV_QPF_GRH_REQUIRED) != 0};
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
