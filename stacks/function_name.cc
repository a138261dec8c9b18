#include "stacks/function_name.h"

#include <cxxabi.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <memory>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/string_view.h"
#include "absl/strings/strip.h"

namespace faultline::stacks {
namespace {

// The length of the "()", "<<" or " new" that follows the word "operator".
size_t OperatorLength(absl::string_view rest) {
  if (absl::StartsWith(rest, "()")) return 2;
  if (absl::StartsWith(rest, " ")) return rest.substr(0, rest.find('(')).size();
  return rest.substr(0, rest.find_first_not_of("<>=!+-*/%&|^~[],")).size();
}

std::string WithoutTypes(absl::string_view rest) {
  std::string name;
  int depth = 0;
  while (!rest.empty()) {
    if (depth == 0 && absl::ConsumePrefix(&rest, "operator")) {
      const size_t length = OperatorLength(rest);
      name.append("operator").append(rest.data(), length);
      rest.remove_prefix(length);
      continue;
    }
    if (depth == 0 && absl::StartsWith(rest, "{lambda")) name += "lambda";
    if (depth == 0 && absl::ConsumePrefix(&rest, "$_")) {  // clang's "$_0".
      name += "lambda";
      rest.remove_prefix(
          std::min(rest.size(), rest.find_first_not_of("0123456789")));
      continue;
    }
    const char c = rest.front();
    rest.remove_prefix(1);
    if (absl::StrContains("<([{", c)) {
      ++depth;
    } else if (absl::StrContains(">)]}", c)) {
      depth -= depth > 0;
    } else if (depth == 0 && c != ' ') {
      name += c;
    } else if (depth == 0 && !rest.empty() && rest.front() != '<') {
      name.clear();  // That was a template's return type.
    }
  }
  return name;
}

// The C++ library cannot demangle a generic lambda that takes a parameter
// pack. Its symbol starts with the names of the function around it, each after
// its length.
std::string LambdaName(absl::string_view rest) {
  rest.remove_prefix(std::min(rest.size(), rest.find_first_of("123456789")));
  std::string name;
  while (true) {
    size_t length = 0;
    const auto [start, error] =
        std::from_chars(rest.data(), rest.data() + rest.size(), length);
    if (error != std::errc()) return name + "lambda";
    rest.remove_prefix(start - rest.data());
    const absl::string_view part = rest.substr(0, length);
    rest.remove_prefix(part.size());
    if (!absl::StartsWith(part, "_GLOBAL__N"))
      absl::StrAppend(&name, part, "::");
  }
}

}  // namespace

std::string FunctionName(const std::string& symbol) {
  // ".cold", ".constprop.0" and "@@GLIBC_2.34".
  std::string bare = symbol.substr(0, symbol.find_first_of(".@"));
  if (!absl::StartsWith(bare, "_Z")) return bare;
  const std::unique_ptr<char, void (*)(void*)> demangled(
      ::abi::__cxa_demangle(bare.c_str(), nullptr, nullptr, nullptr),
      std::free);
  if (demangled == nullptr) {
    return absl::StartsWith(bare, "_ZZ") ? LambdaName(bare) : bare;
  }
  return absl::StrReplaceAll(
      WithoutTypes(
          absl::StrReplaceAll(demangled.get(), {{"(anonymous namespace)::", ""},
                                                {") const &&", ")"},
                                                {") const &", ")"},
                                                {") const", ")"},
                                                {") &&", ")"},
                                                {") &", ")"}})),
      {{"lambda::operator()", "lambda"}});
}

}  // namespace faultline::stacks
