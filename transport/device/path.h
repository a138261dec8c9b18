// One end's address on the fabric, and how it is chosen.
#ifndef FAULTLINE_TRANSPORT_DEVICE_PATH_H_
#define FAULTLINE_TRANSPORT_DEVICE_PATH_H_

#include <infiniband/verbs.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "transport/options.h"
#include "transport/platform/platform.h"
#include "transport/verbs/verbs.h"

namespace faultline::internal {

using Gid = std::array<uint8_t, 16>;

inline constexpr uint16_t kFullMember = 0x8000;

// A P_Key without its membership bit. 0 is no partition.
constexpr int PartitionOf(int pkey) { return pkey & (kFullMember - 1); }

struct PkeySlot {
  uint16_t pkey = 0;
  uint16_t index = 0;
};

// What a peer must know to reach a port.
struct PortAddress {
  Gid gid = {};
  ibv_gid_type gid_type = IBV_GID_TYPE_IB;
  uint16_t lid = 0;
  ibv_mtu mtu = IBV_MTU_256;
  uint32_t max_message_bytes = 0;
  // 0 on RoCE, and from a peer that does not say, which uses index 0.
  uint16_t pkey = 0;
};

// For a port that gives no limit.
inline constexpr uint32_t kAssumedMaxMessageBytes = uint32_t{1} << 30;

// The addresses of a handshake's TCP stream, where they are known.
struct BootstrapEnds {
  std::optional<Gid> local;
  std::optional<Gid> peer;
};

struct Path {
  PortAddress address;
  // Valid only for the moment: a GID can move.
  int gid_index = 0;
  bool needs_grh = false;
  uint16_t pkey_index = 0;
  int pkey_table_length = 0;  // 0 on RoCE.
};

struct Subnet {
  // Reads "10.1.0.0/16" or "fd00::/64".
  static std::optional<Subnet> Parse(absl::string_view text);
  bool Contains(const Gid& gid) const;

  Gid prefix = {};
  int bits = 0;
};

inline int MtuBytes(ibv_mtu mtu) { return 128 << mtu; }
inline Gid ToGid(const ibv_gid& gid) { return std::to_array(gid.raw); }
// Reads a numeric IP address.
std::optional<Gid> ParseGid(absl::string_view text);
std::string FormatGid(const Gid& gid);

// One port of an open device. Asks the device afresh in each call, so any of
// them may block. Any thread may call.
class PortQuery {
 public:
  PortQuery(Verbs& verbs, ibv_context* context, uint8_t port)
      : verbs_(verbs), context_(context), port_(port) {}

  absl::StatusOr<ibv_port_attr> Attributes() const;
  absl::StatusOr<std::vector<ibv_gid_entry>> Gids() const;

  // The best address that `options` allow and that can talk to `peer`, if there
  // is one yet. A setting that the port cannot meet is kInvalidArgument.
  absl::StatusOr<Path> ChoosePath(const NetworkOptions& options,
                                  Platform& platform,
                                  const std::optional<PortAddress>& peer = {},
                                  const BootstrapEnds& bootstrap = {}) const;
  // On InfiniBand, as the table is now: the first full member, or else the
  // first limited one, that `options` allow and that can talk to `peer`. Reads
  // no more of the table than it must. It is kFailedPrecondition if only `peer`
  // stands in the way.
  absl::StatusOr<PkeySlot> FindPkey(
      const NetworkOptions& options, int table_length,
      const std::optional<PortAddress>& peer) const;
  // Where `address` is in the GID table now.
  absl::StatusOr<int> FindGidIndex(const PortAddress& address) const;

 private:
  Verbs& verbs_;
  ibv_context* context_;
  uint8_t port_;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_DEVICE_PATH_H_
