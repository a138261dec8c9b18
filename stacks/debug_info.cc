#include "stacks/debug_info.h"

#include <dwarf.h>
#include <elfutils/libdw.h>
#include <elfutils/libdwfl.h>
#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <iterator>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "stacks/function_name.h"

namespace faultline::stacks {
namespace {

using Scopes = std::unique_ptr<Dwarf_Die[], void (*)(void*)>;

// A command that inherited the file would number its own descriptors otherwise.
template <typename... Arguments>
int FindDebugFile(Arguments... arguments) {
  const int file = dwfl_standard_find_debuginfo(arguments...);
  if (file >= 0) fcntl(file, F_SETFD, FD_CLOEXEC);
  return file;
}

const Dwfl_Callbacks kCallbacks = {
    .find_elf = dwfl_build_id_find_elf,
    .find_debuginfo = FindDebugFile,
    .section_address = dwfl_offline_section_address};

const char* TextIn(Dwarf_Die& die, unsigned name) {
  Dwarf_Attribute attribute;
  return dwarf_formstring(dwarf_attr_integrate(&die, name, &attribute));
}

Dwarf_Word NumberIn(Dwarf_Die& die, unsigned name) {
  Dwarf_Attribute attribute;
  Dwarf_Word number = 0;
  dwarf_formudata(dwarf_attr_integrate(&die, name, &attribute), &number);
  return number;
}

Dwarf_Die DeclarationOf(Dwarf_Die die) {
  Dwarf_Attribute link;
  for (const unsigned kind : {DW_AT_abstract_origin, DW_AT_specification}) {
    if (dwarf_attr(&die, kind, &link) != nullptr) {
      dwarf_formref_die(&link, &die);
    }
  }
  return die;
}

// The same name as it would have had if it had not been inlined.
std::string NameOfInlined(Dwarf_Die die) {
  if (const char* symbol = TextIn(die, DW_AT_linkage_name)) {
    return FunctionName(symbol);
  }
  die = DeclarationOf(die);
  Dwarf_Die* found = nullptr;
  const int count = dwarf_getscopes_die(&die, &found);
  const Scopes scopes(found, std::free);
  std::string name;
  for (int i = count - 1; i >= 0; --i) {
    const int tag = dwarf_tag(&scopes[i]);
    const char* const own = dwarf_diename(&scopes[i]);
    if (tag == DW_TAG_compile_unit || own == nullptr) continue;
    std::string part = own;
    if (part == "operator()" && i + 1 < count &&
        dwarf_diename(&scopes[i + 1]) == nullptr) {
      part = "lambda";
    }
    name += (name.empty() ? "" : "::") + part.substr(0, part.find('<'));
  }
  return name;
}

std::string PathIn(Dwarf_Die& unit, const char* file) {
  if (file == nullptr) return "";
  const char* const folder = TextIn(unit, DW_AT_comp_dir);
  const std::string path =
      (std::filesystem::path(folder == nullptr ? "" : folder) / file)
          .lexically_normal();
  // Bazel's name for the top of the workspace.
  return std::string(absl::StripPrefix(path, "/proc/self/cwd/"));
}

// Each of these two gives 0 if it is not known.
int LineAt(Dwarf_Die unit, Dwarf_Addr address) {
  int line = 0;
  dwarf_lineno(dwarf_getsrc_die(&unit, address), &line);
  return line;
}

int FirstLineOf(Dwarf_Die& unit, Dwarf_Die function) {
  auto line = static_cast<int>(NumberIn(function, DW_AT_decl_line));
  if (line != 0) return line;
  // gcc gives a lambda none, but its type has one, and so has its own code.
  Dwarf_Die* found = nullptr;
  Dwarf_Die declaration = DeclarationOf(function);
  const int count = dwarf_getscopes_die(&declaration, &found);
  const Scopes scopes(found, std::free);
  if (count > 1 && dwarf_tag(&scopes[1]) == DW_TAG_structure_type) {
    line = static_cast<int>(NumberIn(scopes[1], DW_AT_decl_line));
  }
  Dwarf_Addr entry = 0;
  if (line == 0 && dwarf_tag(&function) == DW_TAG_subprogram &&
      dwarf_entrypc(&function, &entry) == 0) {
    line = LineAt(unit, entry);
  }
  return line;
}

class Module {
 public:
  explicit Module(std::string path)
      : path_(std::move(path)), session_(dwfl_begin(&kCallbacks), dwfl_end) {
    const int file = open(path_.c_str(), O_RDONLY | O_CLOEXEC);
    if (file < 0) return;
    module_ = dwfl_report_elf(session_.get(), path_.c_str(), path_.c_str(),
                              file, 0, /*add_p_vaddr=*/true);
    dwfl_report_end(session_.get(), nullptr, nullptr);
    if (module_ == nullptr) {
      close(file);
      return;
    }
    IndexSymbols();
    IndexUnits();
  }

  const std::vector<Frame>& FramesAt(uint64_t offset) {
    std::vector<Frame>& frames = frames_[offset];
    if (!frames.empty()) return frames;
    frames.push_back({.module = path_, .offset = offset});
    const Dwarf_Die* const unit = Find(units_, offset - bias_);
    if (unit != nullptr) AddLines(*unit, offset - bias_, frames);
    if (const char* const* symbol = Find(symbols_, offset)) {
      frames.back().function = FunctionName(*symbol);
      // clang's -g1 describes only the functions that have inlined something.
      if (unit != nullptr && frames.back().function_line == 0) {
        const uint64_t start = std::prev(symbols_.upper_bound(offset))->first;
        frames.back().function_line = LineAt(*unit, start - bias_);
      }
      // gcc has split the function, and describes this part as inlined into it.
      if (frames.size() > 1 && absl::StrContains(*symbol, ".part.") &&
          frames.end()[-2].function == frames.back().function) {
        frames.pop_back();
      }
    }
    return frames;
  }

 private:
  // From the start of each range of addresses, to its end and its owner.
  template <typename Owner>
  using Ranges = std::map<uint64_t, std::pair<uint64_t, Owner>>;

  template <typename Owner>
  static const Owner* Find(const Ranges<Owner>& ranges, uint64_t address) {
    const auto after = ranges.upper_bound(address);
    if (after == ranges.begin()) return nullptr;
    const auto& [end, owner] = std::prev(after)->second;
    return address < end ? &owner : nullptr;
  }

  // libdw would search all symbols for each address.
  void IndexSymbols() {
    for (int i = dwfl_module_getsymtab(module_) - 1; i > 0; --i) {
      GElf_Sym symbol;
      GElf_Addr start = 0;
      const char* const name = dwfl_module_getsym_info(
          module_, i, &symbol, &start, nullptr, nullptr, nullptr);
      if (name == nullptr || GELF_ST_TYPE(symbol.st_info) != STT_FUNC ||
          symbol.st_size == 0) {
        continue;
      }
      const char*& known =
          symbols_.try_emplace(start, start + symbol.st_size, name)
              .first->second.second;
      if (*known == '_' && *name != '_') known = name;  // The public alias.
    }
  }

  // And it would find a unit only by .debug_aranges, which clang leaves out.
  void IndexUnits() {
    for (Dwarf_Die* unit = nullptr;
         (unit = dwfl_module_nextcu(module_, unit, &bias_)) != nullptr;) {
      Dwarf_Addr base = 0;
      Dwarf_Addr start = 0;
      Dwarf_Addr end = 0;
      for (ptrdiff_t next = 0;
           (next = dwarf_ranges(unit, next, &base, &start, &end)) > 0;) {
        // The linker leaves the range of a function that it dropped at 0.
        if (start != 0) units_.try_emplace(start, end, *unit);
      }
    }
  }

  // Collects the functions below `scope` that hold `address`, outermost first.
  static bool FindFunctions(Dwarf_Die scope, Dwarf_Addr address,
                            std::vector<Dwarf_Die>& functions) {
    Dwarf_Die child;
    for (int more = dwarf_child(&scope, &child); more == 0;
         more = dwarf_siblingof(&child, &child)) {
      const int tag = dwarf_tag(&child);
      const bool holds = dwarf_haspc(&child, address) == 1;
      if (holds &&
          (tag == DW_TAG_subprogram || tag == DW_TAG_inlined_subroutine)) {
        functions.push_back(child);
      }
      // A lambda's code lies outside the function that it is written in.
      if (FindFunctions(child, address, functions) || holds) return true;
    }
    return false;
  }

  static void AddLines(Dwarf_Die unit, Dwarf_Addr address,
                       std::vector<Frame>& frames) {
    Dwarf_Line* const line = dwarf_getsrc_die(&unit, address);
    if (line == nullptr) return;
    frames[0].file = PathIn(unit, dwarf_linesrc(line, nullptr, nullptr));
    dwarf_lineno(line, &frames[0].line);
    Dwarf_Files* files = nullptr;
    dwarf_getsrcfiles(&unit, &files, nullptr);
    std::vector<Dwarf_Die> functions;
    FindFunctions(unit, address, functions);
    for (; !functions.empty(); functions.pop_back()) {
      Dwarf_Die& function = functions.back();
      Frame& frame = frames.back();
      frame.function_line = FirstLineOf(unit, function);
      if (dwarf_tag(&function) != DW_TAG_inlined_subroutine) break;
      frame.function = NameOfInlined(function);
      const char* const file = dwarf_filesrc(
          files, NumberIn(function, DW_AT_call_file), nullptr, nullptr);
      frames.push_back(
          {.file = PathIn(unit, file),
           .line = static_cast<int>(NumberIn(function, DW_AT_call_line)),
           .module = frame.module,
           .offset = frame.offset});
    }
  }

  const std::string path_;
  const std::unique_ptr<Dwfl, void (*)(Dwfl*)> session_;
  Dwfl_Module* module_ = nullptr;
  Dwarf_Addr bias_ = 0;  // Of the addresses in its debug information.
  Ranges<const char*> symbols_;
  Ranges<Dwarf_Die> units_;
  std::map<uint64_t, std::vector<Frame>> frames_;
};

}  // namespace

const std::vector<Frame>& FramesAt(const Address& address) {
  static constinit std::mutex mutex;
  static constinit std::map<std::string, Module>* modules = nullptr;
  const std::lock_guard lock(mutex);
  if (modules == nullptr) modules = new std::map<std::string, Module>;
  const std::string path(address.module);
  return modules->try_emplace(path, path)
      .first->second.FramesAt(address.offset);
}

}  // namespace faultline::stacks
