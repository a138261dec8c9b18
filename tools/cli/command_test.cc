#include "tools/cli/command.h"

#include <string>
#include <vector>

#include "gtest/gtest.h"

namespace faultline::cli {
namespace {

using Words = std::vector<std::string>;

absl::StatusOr<Arguments> Parse(Operands operands, const Words& words) {
  return Arguments::Parse(
      {.name = "tool",
       .flags = {{"seed", "N"}, {"leaks"}, {"fault", "RULE", "", true}},
       .operands = operands,
       .operand_name = "FILE"},
      words);
}

std::string ErrorOf(const Words& words) {
  return std::string(Parse(Operands::kOne, words).status().message());
}

TEST(Arguments, ACommandKeepsItsOwnFlags) {
  const auto arguments =
      Parse(Operands::kCommand,
            {"--fault=a=b", "--fault", "c", "ls", "--leaks", "--help"});
  ASSERT_TRUE(arguments.ok());
  EXPECT_EQ(arguments->Values("fault"), (Words{"a=b", "c"}));
  EXPECT_FALSE(arguments->Has("leaks"));
  EXPECT_EQ(arguments->operands(), (Words{"ls", "--leaks", "--help"}));
}

TEST(Arguments, FlagsMayFollowAFileAndADashIsAFile) {
  const auto arguments = Parse(Operands::kOne, {"-", "--seed=7"});
  ASSERT_TRUE(arguments.ok());
  EXPECT_EQ(arguments->operands(), Words{"-"});
  EXPECT_EQ(arguments->Number("seed", 0).value(), 7U);
  EXPECT_EQ(arguments->Number("seed", 0, 1, 2).status().message(),
            "--seed takes a whole number from 1 to 2, not '7'");
}

TEST(Arguments, EachMistakeIsNamed) {
  EXPECT_EQ(ErrorOf({}), "FILE is missing");
  EXPECT_EQ(ErrorOf({"a", "b"}), "unexpected argument 'b'");
  EXPECT_EQ(ErrorOf({"--sede=1"}),
            "unknown flag '--sede'; did you mean '--seed'?");
  EXPECT_EQ(ErrorOf({"--seed"}), "--seed needs a value: --seed=N");
  EXPECT_EQ(ErrorOf({"--leaks=no"}), "--leaks takes no value");
  EXPECT_EQ(ErrorOf({"--seed=1", "--seed=2"}), "--seed is given twice");
}

}  // namespace
}  // namespace faultline::cli
