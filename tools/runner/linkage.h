// How a program or a library is linked, as far as the drop-in cares.
#ifndef FAULTLINE_TOOLS_RUNNER_LINKAGE_H_
#define FAULTLINE_TOOLS_RUNNER_LINKAGE_H_

#include <optional>
#include <set>
#include <string>
#include <vector>

namespace faultline::runner {

struct Linkage {
  bool has_interpreter = false;  // A static program has none.
  // The IBVERBS_ and RDMACM_ versions that it defines or asks for.
  std::set<std::string> versions;
  std::set<std::string> cxx_versions;  // Likewise, GLIBCXX_ and CXXABI_.
  // The folders that are searched before LD_LIBRARY_PATH, and after it.
  std::vector<std::string> rpath;
  std::vector<std::string> runpath;
};

// Nothing unless `path` is a readable 64-bit ELF file.
std::optional<Linkage> ReadLinkage(const std::string& path);

// Those of `versions` that the drop-in libraries do not define. None if the
// libraries are missing.
std::set<std::string> UnknownVersions(std::set<std::string> versions);

}  // namespace faultline::runner

#endif  // FAULTLINE_TOOLS_RUNNER_LINKAGE_H_
