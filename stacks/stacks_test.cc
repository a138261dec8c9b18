#include <string>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "stacks/call_stack.h"
#include "stacks/function_name.h"
#include "stacks/stack_table.h"

// Outside `faultline`, as a user's code is.
namespace shop {

[[gnu::noinline]] std::string Here(int& line) {
  faultline::stacks::StackTable table;
  const auto capture = [&] {
    line = __LINE__ + 1;
    return std::string(table.addresses(table.Capture()));
  };
  return capture();
}

}  // namespace shop

namespace faultline::stacks {
namespace {

TEST(FunctionName, HasNoTypesAndNoSuffixOfTheCompilers) {
  EXPECT_EQ(FunctionName("open_session.constprop.0"), "open_session");
  EXPECT_EQ(FunctionName("memcpy@@GLIBC_2.14"), "memcpy");
  EXPECT_EQ(FunctionName("_ZNK4shop4Cart5TotalEi.cold"), "shop::Cart::Total");
  EXPECT_EQ(FunctionName("_ZN4shop3MaxIiEET_S1_S1_"), "shop::Max");
  EXPECT_EQ(FunctionName("_ZN4shop4CartlsEi"), "shop::Cart::operator<<");
  EXPECT_EQ(FunctionName("_ZN12_GLOBAL__N_14OpenEv"), "Open");
  EXPECT_EQ(FunctionName("_ZZN4shop4OpenEvENKUlvE_clEv"), "shop::Open::lambda");
  EXPECT_EQ(FunctionName("_ZZN4shop4OpenEvENK3$_0clEv"), "shop::Open::lambda");
}

TEST(FunctionName, OfALambdaThatCannotBeDemangledIsStillItsFunctions) {
  EXPECT_EQ(FunctionName("_ZZN4shop12_GLOBAL__N_14Cart3AddEiENKUlDpT_E_cl?"),
            "shop::Cart::Add::lambda");
}

TEST(Symbolize, StartsAtTheUsersLine) {
  int line = 0;
  const CallStack stack = Symbolize(shop::Here(line));
  ASSERT_GE(stack.frames.size(), 2);
  EXPECT_EQ(stack.frames[0].function, "shop::Here::lambda");
  EXPECT_THAT(stack.frames[0].file, testing::EndsWith("stacks/stacks_test.cc"));
  EXPECT_EQ(stack.frames[0].line, line);
  EXPECT_EQ(stack.frames[0].function_line, line - 2);
  EXPECT_EQ(stack.frames[1].function, "shop::Here");
}

TEST(Symbolize, GivesModuleAndOffsetOfAFileThatIsGone) {
  EXPECT_EQ(Symbolize("1f /gone/libshop.so\n").ToString(),
            "    in libshop.so+0x1f\n");
}

TEST(IsEarlierInLoop, PrefersAWholeStackToOneThatWasCutShort) {
  EXPECT_TRUE(IsEarlierInLoop("10 a\n90 a\n", "20 a\n90 a\n"));
  EXPECT_TRUE(IsEarlierInLoop("20 a\n90 a\n", "1 vdso\n"));
  EXPECT_FALSE(IsEarlierInLoop("1 vdso\n", "20 a\n90 a\n"));
}

}  // namespace
}  // namespace faultline::stacks
