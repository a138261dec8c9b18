// loader LIBRARY [SCENE]: a program that opens libibverbs with dlopen, and uses
// what our verbs.h may be too old to declare.
#include <dlfcn.h>
#include <infiniband/verbs.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <string_view>

namespace {

#define MUST(condition) Must(static_cast<bool>(condition), #condition)

void Must(bool holds, const char* what) {
  if (holds) return;
  std::printf("failed: %s: %s\n", what, strerrorname_np(errno));
  std::exit(3);
}

void* library = nullptr;

template <typename Result, typename... Args>
Result Call(const char* name, const std::string& version, Args... args) {
  void* function = dlvsym(library, name, ("IBVERBS_" + version).c_str());
  Must(function != nullptr, name);
  errno = 0;
  return reinterpret_cast<Result (*)(Args...)>(function)(args...);
}

void PrivateVersions(ibv_context* context) {
  for (const std::string number : {"25", "33", "34", "57", "59", "64", "65"}) {
    const std::string version = "PRIVATE_" + number;
    Call<void>(("verbs_register_driver_" + number).c_str(), version);
    MUST(Call<int>("ibv_cmd_alloc_pd", version) == EOPNOTSUPP);
    int type = 0;
    MUST(Call<int>("ibv_query_gid_type", version, context, 1, 1, &type) == 0);
    MUST(type == 1);
  }
}

void NewerVerbs(ibv_context* context) {
  uint64_t speed = 0;
  MUST(Call<int>("ibv_query_port_speed", "1.16", context, 1, &speed) ==
       EOPNOTSUPP);
  MUST(!Call<void*>("ibv_alloc_dmah", "1.15", context, nullptr) &&
       errno == EOPNOTSUPP);
  MUST(!Call<void*>("ibv_create_comp_cntr", "1.18", context, nullptr) &&
       errno == EOPNOTSUPP);

  auto* pd = Call<ibv_pd*>("ibv_alloc_pd", "1.1", context);
  void* buf = nullptr;
  char* bytes = Call<char*>("ibv_alloc_buf", "1.17", pd, size_t{100}, &buf);
  MUST(bytes != nullptr);
  const auto register_from_10 = [&](size_t length) {
    return Call<ibv_mr*>("ibv_reg_buf_mr", "1.17", pd, buf, bytes + 10, length,
                         IBV_ACCESS_LOCAL_WRITE);
  };
  MUST(register_from_10(91) == nullptr && errno == EINVAL);
  ibv_mr* mr = register_from_10(90);
  MUST(mr != nullptr && mr->addr == bytes + 10 && mr->length == 90);
  MUST(Call<int>("ibv_export_buf_dmabuf_fd", "1.18", buf) == -1 &&
       errno == ENODATA);
  MUST(Call<int>("ibv_dereg_mr", "1.1", mr) == 0);
  Call<void>("ibv_free_buf", "1.17", buf);
  MUST(Call<int>("ibv_dealloc_pd", "1.1", pd) == 0);
}

// The caller's struct ends before ours, and then well after it.
void OtherSizes(ibv_context* context) {
  for (const size_t size : {size_t{48}, size_t{96}}) {
    struct {
      ibv_port_attr attr;
      std::array<char, 64> rest;
    } port;
    auto* bytes = reinterpret_cast<char*>(&port);
    std::memset(bytes, 'x', sizeof(port));
    MUST(verbs_get_ctx(context)->query_port(context, 1, &port.attr, size) == 0);
    MUST(port.attr.state == IBV_PORT_ACTIVE);
    MUST(bytes[size - 1] != 'x' && bytes[size] == 'x');
  }
}

}  // namespace

int main(int argc, char** argv) {
  library = argc < 2 ? nullptr : dlopen(argv[1], RTLD_NOW);
  MUST(library != nullptr);
  const std::string_view scene = argc > 2 ? argv[2] : "";
  if (scene == "open") return 0;
  auto** list = Call<ibv_device**>("ibv_get_device_list", "1.1", nullptr);
  MUST(list != nullptr && list[0] != nullptr);
  std::printf("device %s\n", list[0]->name);
  auto* context = Call<ibv_context*>("ibv_open_device", "1.1", list[0]);
  MUST(context != nullptr);
  if (scene == "versions") {
    PrivateVersions(context);
    NewerVerbs(context);
    OtherSizes(context);
  }
  MUST(Call<int>("ibv_close_device", "1.1", context) == 0);
  Call<void>("ibv_free_device_list", "1.1", list);
}
