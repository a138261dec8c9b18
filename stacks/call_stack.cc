#include "stacks/call_stack.h"

#include <algorithm>
#include <cstdint>
#include <initializer_list>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "absl/strings/strip.h"
#include "stacks/debug_info.h"
#include "stacks/stack_table.h"
#include "stacks/unwind.h"

namespace faultline::stacks {
namespace {

constexpr size_t kFramesShown = 12;

enum class Author : uint8_t { kUser, kTransport, kRuntime, kMachinery };

using Words = std::initializer_list<absl::string_view>;

bool StartsWithAny(const std::string& text, Words prefixes) {
  return std::ranges::any_of(prefixes, [&](absl::string_view prefix) {
    return absl::StartsWith(text, prefix);
  });
}

bool ContainsAny(const std::string& text, Words parts) {
  return std::ranges::any_of(parts, [&](absl::string_view part) {
    return absl::StrContains(text, part);
  });
}

// Programs have functions of their own that start with "rdma_".
bool IsOfLibrdmacm(absl::string_view function) {
  if (!absl::ConsumePrefix(&function, "rdma_")) return false;
  return absl::StrContains(
      " accept ack_cm_event bind_addr connect create_ep create_event_channel"
      " create_id create_qp create_qp_ex create_srq create_srq_ex dereg_mr"
      " destroy_ep destroy_event_channel destroy_id destroy_qp destroy_srq"
      " disconnect establish get_cm_event get_devices get_recv_comp get_request"
      " get_send_comp getaddrinfo init_qp_attr join_multicast join_multicast_ex"
      " leave_multicast listen migrate_id notify post_read post_readv post_recv"
      " post_recvv post_send post_sendv post_ud_send post_write post_writev"
      " reg_msgs reg_read reg_write reject reject_ece resolve_addr"
      " resolve_route set_option ",
      absl::StrCat(" ", function.substr(0, function.find(':')), " "));
}

std::optional<Author> AuthorOfModule(std::string_view path) {
  const std::string module(BaseName(path));
  if (StartsWithAny(module,
                    {"libfaultline_", "libibverbs.so", "librdmacm.so"})) {
    return Author::kMachinery;
  }
  if (StartsWithAny(module,
                    {"libc.so", "libm.so", "libpthread.so", "ld-linux",
                     "libstdc++.so", "libc++.so", "libc++abi.so", "libgcc_s.so",
                     "libasan.so", "libtsan.so", "libubsan.so", "liblsan.so",
                     "libclang_rt.", "libabsl_", "libgtest", "libgmock",
                     "linux-vdso", "[vdso", "vgpreload_"})) {
    return Author::kRuntime;
  }
  return std::nullopt;
}

Author AuthorOf(const Frame& frame) {
  if (const auto author = AuthorOfModule(frame.module)) return *author;
  const std::string& name = frame.function;
  if (StartsWithAny(
          name, {"faultline::sim::", "faultline::faults::", "faultline::abi::",
                 "faultline::stacks::", "faultline::ForwardingVerbs::",
                 "faultline::internal::RecordingVerbs::", "faultline_", "ibv_",
                 "_ibv_", "__ibv_", "___ibv_", "__wrap_"}) ||
      IsOfLibrdmacm(name) ||
      ContainsAny(frame.file, {"include/infiniband/", "include/rdma/"})) {
    return Author::kMachinery;
  }
  if (name == "_start" ||
      StartsWithAny(
          name, {"std::", "__gnu_cxx::", "__gthread_",
                 "absl::", "testing::", "__sanitizer", "__asan", "__tsan",
                 "__ubsan", "__interceptor_", "___interceptor_", "__libc_"}) ||
      ContainsAny(frame.file, {"include/c++/", "/bits/"})) {
    return Author::kRuntime;
  }
  // A namespace of lower-case name inside ours is a test's or an example's.
  absl::string_view rest = name;
  const bool ours = absl::ConsumePrefix(&rest, "faultline::") &&
                    !rest.empty() &&
                    (rest[0] < 'a' || absl::StartsWith(rest, "internal::"));
  return ours ? Author::kTransport : Author::kUser;
}

// The file that holds this code, if it has no symbols.
const std::string& OwnModuleIfStripped() {
  static const std::string& module = *new std::string([] {
    AddressText text;
    WriteAddresses(
        {.count = 1, .at = {reinterpret_cast<uintptr_t>(&Symbolize)}}, 0, text);
    const Address address = ParseAddresses(text.data()).at(0);
    const Frame& own = FramesAt(address).back();
    return own.function.empty() ? own.module : "";
  }());
  return module;
}

}  // namespace

std::string CallStack::ToString() const {
  std::string text;
  for (size_t i = 0; i < std::min(frames.size(), kFramesShown); ++i) {
    absl::StrAppend(&text, "    in ", frames[i].ToString(), "\n");
  }
  if (frames.size() > kFramesShown) {
    absl::StrAppend(&text, "    and ", frames.size() - kFramesShown, " more\n");
  }
  return text;
}

CallStack Symbolize(std::string_view addresses) {
  CallStack stack;
  std::vector<Frame> of_transport;
  std::optional<Address> called;
  for (const Address& address : ParseAddresses(addresses)) {
    // A library's debug information can be large, and is not needed.
    if (const std::optional<Author> author = AuthorOfModule(address.module)) {
      if (!stack.frames.empty()) continue;
      called.reset();
      if (author == Author::kRuntime) called = address;
      continue;
    }
    for (const Frame& frame : FramesAt(address)) {
      const Author author = AuthorOf(frame);
      if (author == Author::kUser) stack.frames.push_back(frame);
      if (!stack.frames.empty()) continue;
      if (author == Author::kTransport) of_transport.push_back(frame);
      if (author == Author::kMachinery) called.reset();
    }
    if (!stack.frames.empty() && stack.frames.back().function == "main") break;
  }
  if (stack.frames.empty()) {
    stack.frames = std::move(of_transport);
  } else if (stack.frames.front().function.empty() &&
             stack.frames.front().module == OwnModuleIfStripped()) {
    stack.unfiltered = true;
  } else if (!of_transport.empty()) {
    stack.inside = of_transport.front();
  } else if (called) {
    stack.inside = {.function = FramesAt(*called).back().function,
                    .module = std::string(called->module),
                    .offset = called->offset};
  }
  return stack;
}

}  // namespace faultline::stacks
