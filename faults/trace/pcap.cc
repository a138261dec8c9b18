#include "faults/trace/pcap.h"

#include <arpa/inet.h>
#include <netinet/in.h>

#include <algorithm>
#include <cstdint>
#include <map>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"

namespace faultline::faults {
namespace {

constexpr uint32_t kRoceV2Port = 4791;
constexpr uint32_t kIcrcBytes = 4;
constexpr uint32_t kMaxPayload = 4096;
constexpr uint32_t kMaxOverhead = 144;  // Of one packet, in the file.
constexpr uint32_t kDatagramService = 0x60;

// The low five bits of a base transport header's opcode.
enum BthOperation : uint32_t {
  kSendFirst = 0x00,
  kSendLastImmediate = 0x03,
  kSendOnly = 0x04,
  kSendOnlyImmediate = 0x05,
  kWriteFirst = 0x06,
  kWriteLastImmediate = 0x09,
  kWriteOnly = 0x0a,
  kWriteOnlyImmediate = 0x0b,
  kReadRequest = 0x0c,
  kResponseFirst = 0x0d,
  kResponseLast = 0x0f,
  kResponseOnly = 0x10,
  kAcknowledge = 0x11,
  kAtomicAcknowledge = 0x12,
  kCompareSwap = 0x13,
  kFetchAdd = 0x14,
  kSendLastInvalidate = 0x16,
  kSendOnlyInvalidate = 0x17,
};

// The forms that an Only operation takes in a longer message. Middle always
// follows First.
struct OpcodeForms {
  uint32_t only;
  uint32_t first;
  uint32_t last;
};
constexpr OpcodeForms kOpcodeForms[] = {
    {kSendOnly, kSendFirst, kSendFirst + 2},
    {kSendOnlyImmediate, kSendFirst, kSendLastImmediate},
    {kSendOnlyInvalidate, kSendFirst, kSendLastInvalidate},
    {kWriteOnly, kWriteFirst, kWriteFirst + 2},
    {kWriteOnlyImmediate, kWriteFirst, kWriteLastImmediate},
    {kResponseOnly, kResponseFirst, kResponseLast},
};

void PutBig(uint64_t value, int bytes, std::string& out) {
  while (bytes-- > 0) out.push_back(static_cast<char>(value >> (8 * bytes)));
}

uint32_t Field(const TraceLine& line, absl::string_view key) {
  return static_cast<uint32_t>(line.Number(key));
}

std::string ExtendedHeaders(const TraceLine& line, uint32_t opcode) {
  const auto is = [operation = opcode & 0x1f](auto... choices) {
    return ((operation == choices) || ...);
  };
  std::string out;
  if ((opcode & 0xe0) == kDatagramService) {
    out.append(5, '\0');
    PutBig(Field(line, "qpn"), 3, out);
  }
  if (is(kWriteFirst, kWriteOnly, kWriteOnlyImmediate, kReadRequest)) {
    out.append(12, '\0');
    PutBig(Field(line, line.Has("length") ? "length" : "bytes"), 4, out);
  }
  if (is(kResponseFirst, kResponseLast, kResponseOnly, kAcknowledge,
         kAtomicAcknowledge)) {
    PutBig(Field(line, "syndrome"), 1, out);
    PutBig(Field(line, "msn"), 3, out);
  }
  if (is(kAtomicAcknowledge)) out.append(8, '\0');
  if (is(kCompareSwap, kFetchAdd)) out.append(28, '\0');
  if (is(kSendLastImmediate, kSendOnlyImmediate, kWriteLastImmediate,
         kWriteOnlyImmediate, kSendLastInvalidate, kSendOnlyInvalidate)) {
    out.append(4, '\0');
  }
  return out;
}

void PutIpv4Header(const in6_addr& from, const in6_addr& to, size_t udp_bytes,
                   std::string& out) {
  std::string header;
  PutBig(0x4500, 2, header);
  PutBig(20 + udp_bytes, 2, header);
  PutBig(0x4000, 4, header);  // Don't fragment.
  PutBig(64 << 8 | IPPROTO_UDP, 2, header);
  PutBig(0, 2, header);
  header.append(from.s6_addr + 12, from.s6_addr + 16);
  header.append(to.s6_addr + 12, to.s6_addr + 16);
  uint32_t sum = 0;
  for (size_t i = 0; i < header.size(); ++i) {
    sum += uint32_t{static_cast<uint8_t>(header[i])} << (i % 2 == 0 ? 8 : 0);
  }
  while (sum > 0xffff) sum = (sum & 0xffff) + (sum >> 16);
  out.append(header, 0, 10);
  PutBig(~sum, 2, out);
  out.append(header, 12);
}

void PutNetworkHeaders(const in6_addr& from, const in6_addr& to,
                       size_t udp_bytes, std::string& out) {
  for (const in6_addr* address : {&to, &from}) {
    PutBig(0x0200, 2, out);  // A locally administered MAC.
    out.append(address->s6_addr + 12, address->s6_addr + 16);
  }
  if (IN6_IS_ADDR_V4MAPPED(&from) && IN6_IS_ADDR_V4MAPPED(&to)) {
    PutBig(0x0800, 2, out);
    return PutIpv4Header(from, to, udp_bytes, out);
  }
  PutBig(0x86dd, 2, out);
  PutBig(0x60000000, 4, out);
  PutBig(udp_bytes, 2, out);
  PutBig(IPPROTO_UDP << 8 | 64, 2, out);
  out.append(from.s6_addr, from.s6_addr + 16);
  out.append(to.s6_addr, to.s6_addr + 16);
}

class Capture {
 public:
  Capture() {
    PutBig(0xa1b23c4d, 4, out_);  // Times are in nanoseconds.
    PutBig(0x00020004, 4, out_);
    PutBig(0, 8, out_);
    PutBig(65535, 4, out_);
    PutBig(1, 4, out_);  // Ethernet.
  }

  // False if the capture would be too large.
  bool Add(const TraceLine& line) {
    const uint32_t opcode = Field(line, "opcode") & 0xff;
    const uint32_t bytes = Field(line, "bytes");
    const uint32_t mtu = Field(line, "mtu");
    const auto* split =
        std::ranges::find(kOpcodeForms, opcode & 0x1f, &OpcodeForms::only);
    const bool is_long =
        mtu != 0 && bytes > mtu && split != std::end(kOpcodeForms);
    const uint32_t count = is_long ? (bytes - 1) / mtu + 1 : 1;
    const uint64_t payload =
        std::min<uint64_t>(bytes, uint64_t{count} * kMaxPayload);
    if (out_.size() + payload + uint64_t{count} * kMaxOverhead >
        kMaxCaptureBytes) {
      return false;
    }
    from_ = Address(line.Text("sgid"), line.host());
    to_ = Address(line.Text("dgid"), line.Text("to"));
    const uint32_t psn = Field(line, "psn");
    if (!is_long) {
      AddPacket(line, opcode, psn, bytes);
      return true;
    }
    const uint32_t service = opcode & 0xe0;
    for (uint32_t i = 0; i + 1 < count; ++i) {
      AddPacket(line, service | (split->first + std::min(i, 1U)), psn + i, mtu);
    }
    AddPacket(line, service | split->last, psn + count - 1,
              bytes - (count - 1) * mtu);
    return true;
  }

  std::string& bytes() { return out_; }

 private:
  // A packet that went by LID has no GID, so its host is given an address.
  in6_addr Address(absl::string_view gid, absl::string_view host) {
    in6_addr address = {};
    if (inet_pton(AF_INET6, std::string(gid).c_str(), &address) == 1 &&
        !IN6_IS_ADDR_UNSPECIFIED(&address)) {
      return address;
    }
    const size_t number = hosts_.emplace(host, hosts_.size() + 1).first->second;
    inet_pton(AF_INET6, "::ffff:198.18.0.0", &address);
    address.s6_addr[14] = static_cast<uint8_t>(number >> 8);
    address.s6_addr[15] = static_cast<uint8_t>(number);
    return address;
  }

  void AddPacket(const TraceLine& line, uint32_t opcode, uint32_t psn,
                 uint32_t payload) {
    const uint32_t operation = opcode & 0x1f;
    const bool has_payload =
        operation != kReadRequest &&
        (operation < kAcknowledge || operation > kFetchAdd);
    payload = has_payload ? std::min(payload, kMaxPayload) : 0;
    const uint32_t padding = -payload % 4;
    std::string headers;
    PutBig(opcode, 1, headers);
    PutBig(padding << 4, 1, headers);
    PutBig(0xffff, 2, headers);  // The default P_Key.
    PutBig(Field(line, "dest_qpn") & 0xffffff, 4, headers);
    PutBig(psn & 0xffffff, 4, headers);
    headers += ExtendedHeaders(line, opcode);

    const size_t tail = payload + padding + kIcrcBytes;
    const size_t udp_bytes = 8 + headers.size() + tail;
    std::string frame;
    PutNetworkHeaders(from_, to_, udp_bytes, frame);
    PutBig(0xc000 | (Field(line, "qpn") & 0x3fff), 2, frame);
    PutBig(kRoceV2Port, 2, frame);
    PutBig(udp_bytes, 2, frame);
    PutBig(0, 2, frame);
    frame += headers;
    frame.append(tail, '\0');

    constexpr int64_t kSecond = 1'000'000'000;
    PutBig(static_cast<uint64_t>(line.time_ns / kSecond), 4, out_);
    PutBig(static_cast<uint64_t>(line.time_ns % kSecond), 4, out_);
    PutBig(frame.size(), 4, out_);
    PutBig(frame.size(), 4, out_);
    out_ += frame;
  }

  std::string out_;
  std::map<absl::string_view, size_t> hosts_;
  in6_addr from_ = {};
  in6_addr to_ = {};
};

}  // namespace

absl::StatusOr<std::string> PacketCapture(const Trace& trace) {
  if (std::ranges::count(trace.lines, "packet", &TraceLine::kind) == 0) {
    return absl::InvalidArgumentError(
        absl::StrCat(trace.source,
                     " has no packets: only the trace of a simulated run that "
                     "sent something has"));
  }
  Capture capture;
  for (const TraceLine& line : trace.lines) {
    if (line.kind() == "packet" && !capture.Add(line)) {
      return absl::InvalidArgumentError(absl::StrCat(
          trace.source, ":", line.number, ": a capture may be at most ",
          kMaxCaptureBytes >> 20, " MiB; the lines before this one fit"));
    }
  }
  return std::move(capture.bytes());
}

}  // namespace faultline::faults
