// The name of a function, as a report shows it.
#ifndef FAULTLINE_STACKS_FUNCTION_NAME_H_
#define FAULTLINE_STACKS_FUNCTION_NAME_H_

#include <string>

namespace faultline::stacks {

// "ns::Store::Open" for an ELF symbol. It lacks what changes with the compiler,
// its options or a neighbour's edit: types, clone suffixes, lambdas' numbers.
std::string FunctionName(const std::string& symbol);

}  // namespace faultline::stacks

#endif  // FAULTLINE_STACKS_FUNCTION_NAME_H_
