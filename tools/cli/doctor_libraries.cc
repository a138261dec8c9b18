#include "tools/cli/doctor_libraries.h"

#include <dlfcn.h>
#include <link.h>

#include <optional>
#include <set>
#include <string>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tools/dropin/reports.h"
#include "tools/runner/linkage.h"

namespace faultline::cli {

void DiagnoseLibraries(DoctorReport& report) {
  std::string text;
  for (const char* soname : {dropin::kVerbsSoname, dropin::kCmSoname,
                             "libmlx5.so.1", "libefa.so.1"}) {
    void* library = dlopen(soname, RTLD_LAZY | RTLD_LOCAL);
    const link_map* loaded = nullptr;
    if (library == nullptr || dlinfo(library, RTLD_DI_LINKMAP, &loaded) != 0) {
      const std::string error = dlerror();
      if (absl::StrContains(error, "IBVERBS_")) {
        absl::StrAppend(&text, "mismatch: ", soname,
                        " is from another rdma-core than libibverbs: ", error,
                        "\n");
      }
      continue;
    }
    if (soname == dropin::kVerbsSoname) {
      absl::StrAppend(&text, "libibverbs: ", loaded->l_name, "\n");
    }
    const std::optional<runner::Linkage> linkage =
        runner::ReadLinkage(loaded->l_name);
    if (!linkage) continue;
    const std::set<std::string> unknown =
        runner::UnknownVersions(linkage->versions);
    if (!unknown.empty()) {
      absl::StrAppend(&text, "mismatch: ", soname, " has ",
                      absl::StrJoin(unknown, " and "),
                      ", which 'faultline run' serves only with --hardware\n");
    }
  }
  report.text.insert(0, text);
}

}  // namespace faultline::cli
