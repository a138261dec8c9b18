#include "verbs_sim/process/namespaces.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/rtnetlink.h>
#include <linux/veth.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <tuple>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "verbs_sim/process/clocks.h"
#include "verbs_sim/remote/system.h"

namespace faultline::sim {
namespace {

using remote::Fd;
using remote::SystemError;

constexpr int kLoopback = 1;
constexpr int kInterface = 100;
constexpr int kLinkTries = 20'000;
constexpr const char* kOwnAddress = "192.0.2.1";

// Who the process is outside its user namespace, if it has had to make one.
struct Identity {
  uid_t user = geteuid();
  gid_t group = getegid();
  bool needs_map = false;
} identity;

bool WriteFile(const std::string& path, absl::string_view text, int flags = 0) {
  const Fd file(open(path.c_str(), O_WRONLY | O_CLOEXEC | flags, 0600));
  return write(file.get(), text.data(), text.size()) > 0;
}

// Calls `make` with `flags`; and if that is not allowed, with CLONE_NEWUSER
// too.
template <typename Make>
long WithOrWithoutRoot(int flags, Make make) {
  identity = {};
  const long result = make(flags);
  if (result >= 0) return result;
  identity.needs_map = true;
  return make(flags | CLONE_NEWUSER);
}

absl::Status KeepIdentity() {
  const auto map = [](auto id) { return absl::StrCat(id, " ", id, " 1"); };
  if (!identity.needs_map ||
      (WriteFile("/proc/self/uid_map", map(identity.user)) &&
       WriteFile("/proc/self/setgroups", "deny") &&
       WriteFile("/proc/self/gid_map", map(identity.group)))) {
    return absl::OkStatus();
  }
  return SystemError("keep the user's ids in a user namespace");
}

template <typename T>
std::string BytesOf(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

std::string Attribute(uint16_t type, const std::string& value) {
  std::string bytes =
      BytesOf(rtattr{static_cast<uint16_t>(RTA_LENGTH(value.size())), type}) +
      value;
  bytes.resize(RTA_ALIGN(bytes.size()));
  return bytes;
}

std::string Ipv4(const char* text) { return BytesOf(inet_addr(text)); }

// One request to the kernel's routing service. Sets errno if it fails.
bool Configure(const Fd& netlink, uint16_t type, int flags,
               const std::string& body) {
  const std::string request =
      BytesOf(
          nlmsghdr{static_cast<uint32_t>(NLMSG_LENGTH(body.size())), type,
                   static_cast<uint16_t>(NLM_F_REQUEST | NLM_F_ACK | flags)}) +
      body;
  struct {
    nlmsghdr header;
    int error;
  } reply = {};
  if (send(netlink.get(), request.data(), request.size(), 0) < 0 ||
      recv(netlink.get(), &reply, sizeof(reply), 0) < 0) {
    return false;
  }
  errno = -reply.error;
  return reply.error == 0;
}

std::string Link(int index, unsigned flags) {
  return BytesOf(
      ifinfomsg{.ifi_index = index, .ifi_flags = flags, .ifi_change = flags});
}

// The kernel marks a link as running some real time after it is up.
void AwaitRunning(const Fd& netlink, const char* name) {
  ifreq link = {};
  std::strncpy(link.ifr_name, name, sizeof(link.ifr_name) - 1);
  for (int tries = 0;
       tries < kLinkTries && ioctl(netlink.get(), SIOCGIFFLAGS, &link) == 0 &&
       (link.ifr_flags & IFF_RUNNING) == 0;
       ++tries) {
    usleep(100);
  }
}

// Half of a veth pair. A kernel with none has only loopback.
void AddInterface(const Fd& netlink) {
  // IPv6 would give it an address some real time later.
  WriteFile("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1");
  const auto half = [](int index, const char* name) {
    const std::array<uint8_t, 6> address = {2, 0, 0,
                                            0, 0, static_cast<uint8_t>(index)};
    return Link(index, IFF_NOARP) +
           Attribute(IFLA_IFNAME, name + std::string(1, '\0')) +
           Attribute(IFLA_ADDRESS, BytesOf(address)) +
           Attribute(IFLA_NUM_RX_QUEUES, BytesOf(1)) +
           Attribute(IFLA_NUM_TX_QUEUES, BytesOf(1));
  };
  const std::string pair =
      Attribute(IFLA_INFO_KIND, "veth") +
      Attribute(IFLA_INFO_DATA,
                Attribute(VETH_INFO_PEER, half(kInterface + 1, "nowhere")));
  if (!Configure(netlink, RTM_NEWLINK, NLM_F_CREATE,
                 half(kInterface, "eth0") + Attribute(IFLA_LINKINFO, pair))) {
    return;
  }
  Configure(netlink, RTM_NEWLINK, 0, Link(kInterface, IFF_UP));
  Configure(netlink, RTM_NEWLINK, 0, Link(kInterface + 1, IFF_UP));
  AwaitRunning(netlink, "eth0");
  AwaitRunning(netlink, "nowhere");
  Configure(netlink, RTM_NEWADDR, NLM_F_CREATE,
            BytesOf(ifaddrmsg{.ifa_family = AF_INET,
                              .ifa_prefixlen = 24,
                              .ifa_index = kInterface}) +
                Attribute(IFA_LOCAL, Ipv4(kOwnAddress)));
}

// TCP's timers run on the real clock. With every segment acknowledged at once,
// and none held back or paced, it needs none of them.
void TakeTimersOutOfTcp(const Fd& netlink) {
  const auto route = [](const std::string& address, uint8_t bits, int device) {
    const bool v4 = address.size() == sizeof(in_addr);
    return BytesOf(rtmsg{
               .rtm_family = static_cast<uint8_t>(v4 ? AF_INET : AF_INET6),
               .rtm_dst_len = bits,
               .rtm_table = RT_TABLE_LOCAL,
               .rtm_protocol = RTPROT_KERNEL,
               .rtm_scope = RT_SCOPE_HOST,
               .rtm_type = RTN_LOCAL}) +
           Attribute(RTA_DST, address) + Attribute(RTA_OIF, BytesOf(device));
  };
  const std::string at_once =
      Attribute(RTA_METRICS, Attribute(RTAX_QUICKACK, BytesOf(1)));
  for (const auto& [address, bits, device, source] :
       {std::tuple("127.0.0.0", 8, kLoopback, "127.0.0.1"),
        std::tuple("127.0.0.1", 32, kLoopback, "127.0.0.1"),
        std::tuple(kOwnAddress, 32, kInterface, kOwnAddress)}) {
    Configure(netlink, RTM_NEWROUTE, NLM_F_REPLACE,
              route(Ipv4(address), bits, device) +
                  Attribute(RTA_PREFSRC, Ipv4(source)) + at_once);
  }
  // The kernel's own route has a metric that no other can replace.
  const std::string v6 = route(BytesOf(in6addr_loopback), 128, kLoopback);
  Configure(netlink, RTM_DELROUTE, 0, v6);
  Configure(netlink, RTM_NEWROUTE, NLM_F_CREATE, v6 + at_once);
  for (const auto& [name, value] :
       {std::pair("autocorking", "0"), std::pair("congestion_control", "reno"),
        std::pair("max_tw_buckets", "0"), std::pair("moderate_rcvbuf", "0"),
        std::pair("no_metrics_save", "1"),
        std::pair("rmem", "4096 6291456 6291456"),
        std::pair("wmem", "4096 4194304 4194304"),
        std::pair("slow_start_after_idle", "0")}) {
    WriteFile(absl::StrCat("/proc/sys/net/ipv4/tcp_", name), value);
  }
}

absl::Status SetUpNetwork() {
  const Fd netlink(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE));
  if (!Configure(netlink, RTM_NEWLINK, 0, Link(kLoopback, IFF_UP))) {
    return SystemError("bring up the loopback interface");
  }
  AddInterface(netlink);
  TakeTimersOutOfTcp(netlink);
  return absl::OkStatus();
}

// Programs take the rate of the time-stamp counter from it.
std::string SteadyCpuInfo() {
  const std::string real = remote::ReadSmallFile("/proc/cpuinfo");
  std::string text;
  for (absl::string_view line : absl::StrSplit(real, '\n')) {
    if (absl::StartsWith(line, "cpu MHz")) {
      absl::StrAppend(&text, "cpu MHz\t\t: ", kCyclesPerNanosecond,
                      "000.000\n");
    } else if (absl::StartsWith(line, "model name")) {
      absl::StrAppend(&text, line.substr(0, line.find(" @")), " @ ",
                      kCyclesPerNanosecond, ".00GHz\n");
    } else {
      absl::StrAppend(&text, line, "\n");
    }
  }
  text.pop_back();
  return text;
}

}  // namespace

absl::StatusOr<pid_t> ForkIntoNamespaces() {
  const long child = WithOrWithoutRoot(
      CLONE_NEWPID | CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC, [](int flags) {
        return syscall(SYS_clone, flags | SIGCHLD, 0, 0, 0, 0);
      });
  if (child < 0) return SystemError("make user, PID and network namespaces");
  return static_cast<pid_t>(child);
}

absl::Status SetUpNamespaces(const std::string& directory) {
  if (absl::Status status = KeepIdentity(); !status.ok()) return status;
  if (mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr) != 0 ||
      mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC,
            nullptr) != 0) {
    return SystemError("mount /proc for a PID namespace");
  }
  const std::string cpu_info = directory + "/cpuinfo";
  if (!WriteFile(cpu_info, SteadyCpuInfo(), O_CREAT) ||
      mount(cpu_info.c_str(), "/proc/cpuinfo", nullptr, MS_BIND, nullptr) !=
          0) {
    return SystemError("replace /proc/cpuinfo");
  }
  // Programs name what they put there by their process id.
  const Fd kept(open(directory.c_str(), O_PATH | O_CLOEXEC));
  if (mount("shm", kSharedMemoryFolder, "tmpfs", MS_NOSUID | MS_NODEV,
            nullptr) != 0) {
    return SystemError("mount /dev/shm");
  }
  std::error_code error;
  if (std::filesystem::create_directories(directory, error) &&
      mount(absl::StrCat("/proc/self/fd/", kept.get()).c_str(),
            directory.c_str(), nullptr, MS_BIND, nullptr) != 0) {
    return SystemError("keep the run's directory in /dev/shm");
  }
  return SetUpNetwork();
}

absl::Status EnterNetworkNamespace() {
  if (WithOrWithoutRoot(CLONE_NEWNET, unshare) != 0) {
    return SystemError("make a network namespace");
  }
  absl::Status status = KeepIdentity();
  return status.ok() ? SetUpNetwork() : status;
}

}  // namespace faultline::sim
