// Leads a process to the run's libibverbs and librdmacm, whichever it loaded.
//
// LD_LIBRARY_PATH loses to a DT_RPATH and to an absolute path, but a preloaded
// symbol comes before any library's. So each function has a stand-in here,
// which loads the run's library when it is first called. The stand-ins have no
// version, and so match any. LD_AUDIT would be shorter, but with it a program
// with much static TLS, as under TSan, does not load.
#include <alloca.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <valgrind.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdint>
#include <cstdio>
#include <cstring>

#include "tools/dropin/reports.h"
#include "tools/dropin/view.h"

namespace faultline::dropin {

FAULTLINE_DECLARE_INTERPOSED(void*, dlopen, (const char* path, int flags));

namespace {

using PathBuffer = std::array<char, PATH_MAX>;

bool Exists(const char* path) {
  return syscall(SYS_faccessat, AT_FDCWD, path, F_OK) == 0;
}

// The run's libraries lie beside this one, and it has either the simulator's
// two or the one for --hardware.
class RunLibraries {
 public:
  static const RunLibraries& Get() {
    // No guard: that needs C++'s runtime.
    static constinit RunLibraries libraries;
    static constinit pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, [] { libraries.Find(); });
    return libraries;
  }

  bool hardware() const { return hardware_; }
  const char* verbs() const { return verbs_.data(); }
  const char* cm() const { return hardware_ ? kCmSoname : cm_.data(); }

 private:
  void Find() {
    Dl_info self = {};
    dladdr(this, &self);
    const auto beside = [&](const char* name, PathBuffer& path) {
      const char* end = std::strrchr(self.dli_fname, '/');
      std::snprintf(path.data(), path.size(), "%.*s/%s",
                    end == nullptr ? 0 : static_cast<int>(end - self.dli_fname),
                    self.dli_fname, name);
    };
    beside(kHardwareLibrary, verbs_);
    hardware_ = Exists(verbs_.data());
    if (!hardware_) beside(kVerbsSoname, verbs_);
    beside(kCmSoname, cm_);
  }

  bool hardware_ = false;
  PathBuffer verbs_ = {};
  PathBuffer cm_ = {};
};

// Loads one of the run's libraries. If it or one that it needs has $ORIGIN in
// its search path, as conda's abseil does, the dynamic linker reads that by
// whole words, and valgrind 3.19 reports an overflow.
void* LoadOurs(const char* path) {
  VALGRIND_DISABLE_ERROR_REPORTING;
  void* library = FAULTLINE_NEXT(dlopen)(path, RTLD_LAZY);
  VALGRIND_ENABLE_ERROR_REPORTING;
  return library;
}

// No function takes more than six arguments, each an integer or a pointer.
using Word = uintptr_t;
using AnyFunction = Word(Word, Word, Word, Word, Word, Word);

__attribute__((noinline)) AnyFunction* Resolve(std::atomic<void*>& cache,
                                               const char* name) {
  const int saved = errno;
  const RunLibraries& run = RunLibraries::Get();
  void* library = LoadOurs(*name == 'r' ? run.cm() : run.verbs());
  void* function = library == nullptr ? nullptr : dlsym(library, name);
  if (function == nullptr) {
    dprintf(STDERR_FILENO, "faultline: %s cannot call %s: %s\n",
            program_invocation_short_name, name, dlerror());
    _exit(127);  // As the dynamic linker does.
  }
  cache.store(function, std::memory_order_release);
  errno = saved;
  return reinterpret_cast<AnyFunction*>(function);
}

// Whether `path` is `soname`, its link for developers or a file it leads to.
bool NamesLibrary(const char* path, const char* soname) {
  const char* slash = std::strrchr(path, '/');
  const char* name = slash == nullptr ? path : slash + 1;
  const size_t whole = std::strlen(soname);
  const size_t stem = whole - std::strlen(".1");
  return std::strncmp(name, soname, stem) == 0 &&
         (name[stem] == '\0' || (std::strncmp(name, soname, whole) == 0 &&
                                 (name[whole] == '\0' || name[whole] == '.')));
}

// The first file `name` in the folders that dlopen searches for the code at
// `address`, or an empty path.
PathBuffer Search(const void* address, const char* name) {
  Dl_info info = {};
  void* object = nullptr;
  Dl_serinfo size = {};
  if (dladdr1(address, &info, &object, RTLD_DL_LINKMAP) == 0 ||
      dlinfo(object, RTLD_DI_SERINFOSIZE, &size) != 0) {
    return {};
  }
  auto* folders = static_cast<Dl_serinfo*>(alloca(size.dls_size));
  *folders = size;
  if (dlinfo(object, RTLD_DI_SERINFO, folders) != 0) return {};
  const Dl_serpath* folder = folders->dls_serpath;
  for (unsigned int i = 0; i < size.dls_cnt; ++i) {
    PathBuffer path = {};
    std::snprintf(path.data(), path.size(), "%s/%s", folder[i].dls_name, name);
    if (Exists(path.data())) return path;
  }
  return {};
}

// Loads the library that `caller` would have got, which may come from a
// DT_RUNPATH of its own.
bool LoadReal(const char* path, int flags, const void* caller) {
  const auto load = FAULTLINE_NEXT(dlopen);
  if (load(path, flags | RTLD_NOLOAD) != nullptr) return true;
  if (std::strchr(path, '/') != nullptr) return load(path, flags) != nullptr;
  const PathBuffer theirs = Search(caller, path);
  const bool differs =
      theirs[0] != '\0' && theirs != Search(&next_dlopen, path);
  return load(differs ? theirs.data() : path, flags) != nullptr;
}

// What to open in place of `path`.
__attribute__((noinline)) const char* LibraryFor(const char* path, int flags,
                                                 const void* caller) {
  if (path == nullptr) return path;
  if (std::strcmp(path, kRealLibrary) == 0) return kVerbsSoname;
  const bool verbs = NamesLibrary(path, kVerbsSoname);
  if (!verbs && !NamesLibrary(path, kCmSoname)) return path;
  const RunLibraries& run = RunLibraries::Get();
  if (!run.hardware()) {
    const char* ours = verbs ? run.verbs() : run.cm();
    if (RUNNING_ON_VALGRIND != 0 && (flags & RTLD_NOLOAD) == 0) LoadOurs(ours);
    return ours;
  }
  if (!verbs || !LoadReal(path, flags, caller)) return path;
  LoadOurs(run.verbs());  // For RTLD_NOLOAD to find.
  return run.verbs();
}

}  // namespace

// It must end in a jump: dlopen looks at its caller for where to search.
extern "C" void* view_dlopen(const char* path, int flags) {
  const char* library = LibraryFor(path, flags, __builtin_return_address(0));
  return FAULTLINE_NEXT(dlopen)(library, flags);
}

// A program that is linked to the real libraries gets the run's before it has
// threads: TSan cannot see the order that the dynamic linker's lock gives them.
__attribute__((constructor)) static void LoadForLinkedProgram() {
  std::array<bool, 2> linked = {};
  dl_iterate_phdr(
      [](dl_phdr_info* object, size_t, void* data) {
        auto& found = *static_cast<std::array<bool, 2>*>(data);
        found[0] |= NamesLibrary(object->dlpi_name, kVerbsSoname);
        found[1] |= NamesLibrary(object->dlpi_name, kCmSoname);
        return 0;
      },
      &linked);
  if (!linked[0]) return;
  const RunLibraries& run = RunLibraries::Get();
  LoadOurs(run.verbs());
  if (linked[1]) LoadOurs(run.cm());
}

#define FAULTLINE_LEAD(name)                                              \
  FAULTLINE_INTERPOSE(Word, name,                                         \
                      (Word a, Word b, Word c, Word d, Word e, Word f)) { \
    auto* function = reinterpret_cast<AnyFunction*>(                      \
        next_##name.load(std::memory_order_acquire));                     \
    if (function == nullptr) function = Resolve(next_##name, #name);      \
    return function(a, b, c, d, e, f);                                    \
  }

// NOLINTBEGIN(bugprone-reserved-identifier)
// clang-format off
FAULTLINE_LEAD(_ibv_query_comp_cntr_caps) FAULTLINE_LEAD(_ibv_query_gid_ex)
FAULTLINE_LEAD(_ibv_query_gid_table) FAULTLINE_LEAD(ibv_ack_async_event)
FAULTLINE_LEAD(ibv_ack_cq_events) FAULTLINE_LEAD(ibv_alloc_buf)
FAULTLINE_LEAD(ibv_alloc_dmah) FAULTLINE_LEAD(ibv_alloc_pd)
FAULTLINE_LEAD(ibv_attach_mcast) FAULTLINE_LEAD(ibv_close_device)
FAULTLINE_LEAD(ibv_copy_ah_attr_from_kern)
FAULTLINE_LEAD(ibv_copy_path_rec_from_kern)
FAULTLINE_LEAD(ibv_copy_path_rec_to_kern)
FAULTLINE_LEAD(ibv_copy_qp_attr_from_kern) FAULTLINE_LEAD(ibv_create_ah)
FAULTLINE_LEAD(ibv_create_ah_from_wc) FAULTLINE_LEAD(ibv_create_comp_channel)
FAULTLINE_LEAD(ibv_create_comp_cntr) FAULTLINE_LEAD(ibv_create_cq)
FAULTLINE_LEAD(ibv_create_qp) FAULTLINE_LEAD(ibv_create_srq)
FAULTLINE_LEAD(ibv_dealloc_dmah) FAULTLINE_LEAD(ibv_dealloc_pd)
FAULTLINE_LEAD(ibv_dereg_mr) FAULTLINE_LEAD(ibv_destroy_ah)
FAULTLINE_LEAD(ibv_destroy_comp_channel) FAULTLINE_LEAD(ibv_destroy_comp_cntr)
FAULTLINE_LEAD(ibv_destroy_cq) FAULTLINE_LEAD(ibv_destroy_qp)
FAULTLINE_LEAD(ibv_destroy_srq) FAULTLINE_LEAD(ibv_detach_mcast)
FAULTLINE_LEAD(ibv_dm_export_dmabuf_fd) FAULTLINE_LEAD(ibv_dofork_range)
FAULTLINE_LEAD(ibv_dontfork_range) FAULTLINE_LEAD(ibv_event_type_str)
FAULTLINE_LEAD(ibv_export_buf_dmabuf_fd) FAULTLINE_LEAD(ibv_fork_init)
FAULTLINE_LEAD(ibv_free_buf) FAULTLINE_LEAD(ibv_free_device_list)
FAULTLINE_LEAD(ibv_get_async_event) FAULTLINE_LEAD(ibv_get_cq_event)
FAULTLINE_LEAD(ibv_get_device_guid) FAULTLINE_LEAD(ibv_get_device_index)
FAULTLINE_LEAD(ibv_get_device_list) FAULTLINE_LEAD(ibv_get_device_name)
FAULTLINE_LEAD(ibv_get_pkey_index) FAULTLINE_LEAD(ibv_get_sysfs_path)
FAULTLINE_LEAD(ibv_import_device) FAULTLINE_LEAD(ibv_import_dm)
FAULTLINE_LEAD(ibv_import_mr) FAULTLINE_LEAD(ibv_import_pd)
FAULTLINE_LEAD(ibv_inc_comp_cntr) FAULTLINE_LEAD(ibv_inc_err_comp_cntr)
FAULTLINE_LEAD(ibv_init_ah_from_wc) FAULTLINE_LEAD(ibv_is_fork_initialized)
FAULTLINE_LEAD(ibv_modify_qp) FAULTLINE_LEAD(ibv_modify_srq)
FAULTLINE_LEAD(ibv_node_type_str) FAULTLINE_LEAD(ibv_open_device)
FAULTLINE_LEAD(ibv_port_state_str) FAULTLINE_LEAD(ibv_qp_attach_comp_cntr)
FAULTLINE_LEAD(ibv_qp_to_qp_ex) FAULTLINE_LEAD(ibv_query_device)
FAULTLINE_LEAD(ibv_query_ece) FAULTLINE_LEAD(ibv_query_gid)
FAULTLINE_LEAD(ibv_query_gid_type) FAULTLINE_LEAD(ibv_query_pkey)
FAULTLINE_LEAD(ibv_query_port) FAULTLINE_LEAD(ibv_query_port_speed)
FAULTLINE_LEAD(ibv_query_qp) FAULTLINE_LEAD(ibv_query_qp_data_in_order)
FAULTLINE_LEAD(ibv_query_srq) FAULTLINE_LEAD(ibv_rate_to_mbps)
FAULTLINE_LEAD(ibv_rate_to_mult) FAULTLINE_LEAD(ibv_read_comp_cntr)
FAULTLINE_LEAD(ibv_read_err_comp_cntr) FAULTLINE_LEAD(ibv_read_sysfs_file)
FAULTLINE_LEAD(ibv_reg_buf_mr) FAULTLINE_LEAD(ibv_reg_dmabuf_mr)
FAULTLINE_LEAD(ibv_reg_mr) FAULTLINE_LEAD(ibv_reg_mr_ex)
FAULTLINE_LEAD(ibv_reg_mr_iova) FAULTLINE_LEAD(ibv_reg_mr_iova2)
FAULTLINE_LEAD(ibv_rereg_mr) FAULTLINE_LEAD(ibv_resize_cq)
FAULTLINE_LEAD(ibv_resolve_eth_l2_from_gid) FAULTLINE_LEAD(ibv_set_comp_cntr)
FAULTLINE_LEAD(ibv_set_ece) FAULTLINE_LEAD(ibv_set_err_comp_cntr)
FAULTLINE_LEAD(ibv_unimport_dm) FAULTLINE_LEAD(ibv_unimport_mr)
FAULTLINE_LEAD(ibv_unimport_pd) FAULTLINE_LEAD(ibv_wc_status_str)

FAULTLINE_LEAD(rdma_accept) FAULTLINE_LEAD(rdma_ack_cm_event)
FAULTLINE_LEAD(rdma_bind_addr) FAULTLINE_LEAD(rdma_connect)
FAULTLINE_LEAD(rdma_create_ep) FAULTLINE_LEAD(rdma_create_event_channel)
FAULTLINE_LEAD(rdma_create_id) FAULTLINE_LEAD(rdma_create_qp)
FAULTLINE_LEAD(rdma_create_qp_ex) FAULTLINE_LEAD(rdma_create_srq)
FAULTLINE_LEAD(rdma_create_srq_ex) FAULTLINE_LEAD(rdma_destroy_ep)
FAULTLINE_LEAD(rdma_destroy_event_channel) FAULTLINE_LEAD(rdma_destroy_id)
FAULTLINE_LEAD(rdma_destroy_qp) FAULTLINE_LEAD(rdma_destroy_srq)
FAULTLINE_LEAD(rdma_disconnect) FAULTLINE_LEAD(rdma_establish)
FAULTLINE_LEAD(rdma_event_str) FAULTLINE_LEAD(rdma_free_devices)
FAULTLINE_LEAD(rdma_freeaddrinfo) FAULTLINE_LEAD(rdma_get_cm_event)
FAULTLINE_LEAD(rdma_get_devices) FAULTLINE_LEAD(rdma_get_dst_port)
FAULTLINE_LEAD(rdma_get_remote_ece) FAULTLINE_LEAD(rdma_get_request)
FAULTLINE_LEAD(rdma_get_src_port) FAULTLINE_LEAD(rdma_getaddrinfo)
FAULTLINE_LEAD(rdma_init_qp_attr) FAULTLINE_LEAD(rdma_join_multicast)
FAULTLINE_LEAD(rdma_join_multicast_ex) FAULTLINE_LEAD(rdma_leave_multicast)
FAULTLINE_LEAD(rdma_listen) FAULTLINE_LEAD(rdma_migrate_id)
FAULTLINE_LEAD(rdma_notify) FAULTLINE_LEAD(rdma_query_addrinfo)
FAULTLINE_LEAD(rdma_reject) FAULTLINE_LEAD(rdma_reject_ece)
FAULTLINE_LEAD(rdma_resolve_addr) FAULTLINE_LEAD(rdma_resolve_addrinfo)
FAULTLINE_LEAD(rdma_resolve_route) FAULTLINE_LEAD(rdma_set_local_ece)
FAULTLINE_LEAD(rdma_set_option) FAULTLINE_LEAD(rdma_write_cm_event)

// Without these two no descriptor is an rsocket, so the other calls on one,
// whose short names another library may have, need no stand-in.
FAULTLINE_LEAD(repoll_create) FAULTLINE_LEAD(rsocket)
// clang-format on
// NOLINTEND(bugprone-reserved-identifier)

}  // namespace faultline::dropin
