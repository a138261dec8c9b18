#include "tools/runner/linkage.h"

#include <elf.h>
#include <fcntl.h>
#include <unistd.h>

#include <cstdint>
#include <cstring>
#include <filesystem>
#include <system_error>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/string_view.h"
#include "tools/runner/run_directory.h"
#include "verbs_sim/remote/system.h"

namespace faultline::runner {
namespace {

// Empty unless the file holds all `count` of them.
template <typename Entry>
std::vector<Entry> ReadEntries(int file, uint64_t offset, uint64_t count) {
  const off_t size = lseek(file, 0, SEEK_END);
  if (size < 0 || count > static_cast<uint64_t>(size) / sizeof(Entry))
    return {};
  std::vector<Entry> entries(count);
  const size_t bytes = count * sizeof(Entry);
  if (pread(file, entries.data(), bytes, static_cast<off_t>(offset)) !=
      static_cast<ssize_t>(bytes)) {
    return {};
  }
  return entries;
}

// The folders of a search path of the file at `path`.
std::vector<std::string> FoldersOf(const char* list, const std::string& path) {
  std::error_code error;
  const std::string origin =
      std::filesystem::canonical(path, error).parent_path();
  return absl::StrSplit(
      absl::StrReplaceAll(list, {{"$ORIGIN", origin}, {"${ORIGIN}", origin}}),
      ':', absl::SkipEmpty());
}

}  // namespace

std::optional<Linkage> ReadLinkage(const std::string& path) {
  const sim::remote::Fd fd(
      open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  const int file = fd.get();
  const auto headers = ReadEntries<Elf64_Ehdr>(file, 0, 1);
  if (headers.empty() ||
      std::memcmp(headers[0].e_ident, ELFMAG, SELFMAG) != 0 ||
      headers[0].e_ident[EI_CLASS] != ELFCLASS64) {
    return std::nullopt;
  }
  const Elf64_Ehdr& header = headers[0];
  Linkage linkage;
  for (const Elf64_Phdr& segment :
       ReadEntries<Elf64_Phdr>(file, header.e_phoff, header.e_phnum)) {
    linkage.has_interpreter |= segment.p_type == PT_INTERP;
    if (segment.p_type != PT_DYNAMIC) continue;
    // The dynamic linker itself, as ldd runs it, has a name and needs no other.
    for (const Elf64_Dyn& entry : ReadEntries<Elf64_Dyn>(
             file, segment.p_offset, segment.p_filesz / sizeof(Elf64_Dyn))) {
      linkage.has_interpreter |= entry.d_tag == DT_SONAME;
    }
  }
  const auto sections =
      ReadEntries<Elf64_Shdr>(file, header.e_shoff, header.e_shnum);
  for (const Elf64_Shdr& section : sections) {
    if (section.sh_type != SHT_DYNAMIC || section.sh_link >= sections.size()) {
      continue;
    }
    const Elf64_Shdr& table = sections[section.sh_link];
    const auto names = ReadEntries<char>(file, table.sh_offset, table.sh_size);
    for (const absl::string_view name :
         absl::StrSplit(absl::string_view(names.data(), names.size()), '\0')) {
      if (absl::StartsWith(name, "IBVERBS_") ||
          absl::StartsWith(name, "RDMACM_")) {
        linkage.versions.emplace(name);
      } else if (absl::StartsWith(name, "GLIBCXX_") ||
                 absl::StartsWith(name, "CXXABI_")) {
        linkage.cxx_versions.emplace(name);
      }
    }
    if (names.empty() || names.back() != '\0') continue;
    for (const Elf64_Dyn& entry : ReadEntries<Elf64_Dyn>(
             file, section.sh_offset, section.sh_size / sizeof(Elf64_Dyn))) {
      if ((entry.d_tag == DT_RPATH || entry.d_tag == DT_RUNPATH) &&
          entry.d_un.d_val < names.size()) {
        (entry.d_tag == DT_RPATH ? linkage.rpath : linkage.runpath) =
            FoldersOf(&names[entry.d_un.d_val], path);
      }
    }
    if (!linkage.runpath.empty()) linkage.rpath.clear();
  }
  return linkage;
}

std::set<std::string> UnknownVersions(std::set<std::string> versions) {
  const absl::StatusOr<std::string> folder = FindLibraries();
  if (versions.empty() || !folder.ok()) return {};
  for (const char* name : {kVerbsDropin, kCmDropin}) {
    const std::optional<Linkage> ours = ReadLinkage(*folder + "/" + name);
    if (!ours) return {};
    for (const std::string& version : ours->versions) versions.erase(version);
  }
  return versions;
}

}  // namespace faultline::runner
