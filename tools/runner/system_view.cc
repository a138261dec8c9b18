#include "tools/runner/system_view.h"

#include <algorithm>
#include <optional>
#include <ranges>
#include <string>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "tools/dropin/reports.h"
#include "verbs_sim/fabric.h"
#include "verbs_sim/internals.h"

namespace faultline::runner {
namespace {

constexpr absl::string_view kDeviceFiles[] = {
    "node_type",     "node_guid",     "sys_image_guid",  "device/vendor",
    "device/device", "device/uevent", "device/numa_node"};
constexpr absl::string_view kPortFiles[] = {"state", "phys_state", "rate",
                                            "link_layer", "lid"};
constexpr absl::string_view kTableFolders[] = {"gids", "gid_attrs/types",
                                               "gid_attrs/ndevs", "pkeys"};
// Linux's numbers for uverbs0.
constexpr int kVerbsMajor = 231;
constexpr int kFirstVerbsMinor = 192;

// Programs check that it is a character device which they may open.
constexpr absl::string_view kNodeFolder = "/dev/infiniband/";

class ViewLister {
 public:
  explicit ViewLister(sim::Host& host) : host_(host) {}

  std::map<std::string, std::string> ListAll() && {
    Write("/sys/class/infiniband_verbs/abi_version", "6\n");
    Write("/sys/class/misc/rdma_cm/abi_version", "4\n");
    AddNode("rdma_cm");
    int devices = 0;
    for (const sim::PortInfo& port :
         FabricOf(host_.world()).Ports(host_.id())) {
      const std::string device = "/sys/class/infiniband/" + port.device;
      if (port.port == 1) AddDevice(device, port.device, devices++);
      AddPort(absl::StrCat(device, "/ports/", port.port, "/"));
    }
    return std::move(files_);
  }

 private:
  void AddDevice(const std::string& folder, const std::string& name,
                 int index) {
    for (const absl::string_view file : kDeviceFiles) {
      Copy(absl::StrCat(folder, "/", file));
    }
    const std::string node = absl::StrCat("uverbs", index);
    const std::string verbs = "/sys/class/infiniband_verbs/" + node;
    Write(verbs + "/ibdev", name + "\n");
    Write(verbs + "/abi_version", "1\n");
    Write(verbs + "/dev",
          absl::StrCat(kVerbsMajor, ":", kFirstVerbsMinor + index, "\n"));
    AddNode(node);
  }

  void AddPort(const std::string& folder) {
    for (const absl::string_view file : kPortFiles) {
      Copy(absl::StrCat(folder, file));
    }
    for (int index = 0, more = 1; more != 0; ++index) {
      more = 0;
      for (const absl::string_view table : kTableFolders) {
        more += Copy(absl::StrCat(folder, table, "/", index)) ? 1 : 0;
      }
    }
  }

  void AddNode(absl::string_view name) {
    Write(absl::StrCat(kNodeFolder, name), "/dev/null");
  }

  bool Copy(const std::string& path) {
    const std::optional<std::string> text =
        FabricOf(host_.world()).ReadSystemFile(host_.id(), path);
    if (text) Write(path, *text);
    return text.has_value();
  }

  void Write(std::string path, std::string text) {
    files_.emplace(std::move(path), std::move(text));
  }

  sim::Host& host_;
  std::map<std::string, std::string> files_;
};

}  // namespace

void SystemView::Open() {
  if (!std::exchange(is_open_, true)) RefreshAll();
}

absl::Status SystemView::Add(const std::string& host) {
  const auto [entry, is_new] = hosts_.try_emplace(host);
  if (!is_new) return absl::OkStatus();
  world_.host(host);
  return Write(host, entry->second);
}

void SystemView::Refresh(const std::string& host) {
  const auto entry = hosts_.find(host);
  if (entry != hosts_.end()) Write(host, entry->second).IgnoreError();
}

void SystemView::RefreshAll() {
  for (auto& [host, written] : hosts_) Write(host, written).IgnoreError();
}

absl::Status SystemView::Write(const std::string& host, Files& written) {
  if (!is_open_) return absl::OkStatus();
  const std::string root = absl::StrCat(dropin::kViewFolder, "/", host);
  const Files wanted = ViewLister(world_.host(host)).ListAll();
  if (!std::ranges::equal(std::views::keys(wanted),
                          std::views::keys(written))) {
    RemoveTree(directory_.PathOf(root + "/sys/class/infiniband"));
    written.clear();
  }
  for (const auto& [path, text] : wanted) {
    const auto old = written.find(path);
    if (old != written.end() && old->second == text) continue;
    const absl::Status status = absl::StartsWith(path, kNodeFolder)
                                    ? directory_.Link(root + path, text)
                                    : directory_.Write(root + path, text);
    if (!status.ok()) return status;
    written[path] = text;
  }
  return absl::OkStatus();
}

}  // namespace faultline::runner
