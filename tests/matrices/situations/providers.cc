// Providers' habits, and fabrics with partitions or shared GID tables.
#include "absl/time/time.h"
#include "tests/matrices/situations/situation.h"

namespace faultline::matrices {
namespace {

// A dialer tries for this long only if it takes the failure for a passing one.
bool AnsweredAtOnce(const Situation& s) {
  return s.world.now() < absl::Seconds(1);
}

SITUATION(Partition, TheFirstFullMembershipIsTakenAtWhateverIndex,
          "set link_layer=infiniband pkey0=0x7fff\n"
          "set host=client pkey1=0x8001\n"
          "set host=server pkey1=0x8002 pkey2=0x0001") {
  REQUIRE_OK(s.Connect());
}

SITUATION(Partition, TheOptionNamesOneWithOrWithoutItsMembershipBit,
          "set link_layer=infiniband pkey1=0x8005\n"
          "set host=server pkey0=0x8001") {
  s.options.network.pkey = 0x0005;
  s.client();
  s.options.network.pkey = 0x8005;
  REQUIRE_OK(s.Connect());
}

SITUATION(Partition, TwoLimitedMembersAreToldWhy,
          "set link_layer=infiniband pkey0=0x7fff") {
  REQUIRE_SAYS(s.Connect(), "the P_Key 0x7fff cannot talk to any of: 0x7fff");
  REQUIRE(AnsweredAtOnce(s));
}

SITUATION(Partition, AListenerKeepsToTheOneThatItNames,
          "set link_layer=infiniband pkey1=0x8005") {
  s.client();
  s.options.network.pkey = 5;
  REQUIRE_SAYS(s.Connect(), "the P_Key 0xffff cannot talk to any of: 0x8005");
}

SITUATION(Partition, APortOutsideTheNamedOneIsUnusable,
          "set link_layer=infiniband") {
  s.options.network.pkey = 0x8005;
  REQUIRE_SAYS(s.client().Open(), "not in the partition of pkey 0x8005");
}

SITUATION(Gids, AnotherNamespacesAddressIsPassedOver,
          "set devices=2 foreign_gids=on") {
  // The bootstrap socket has the address of sim0, and so gives no hint.
  s.options.network.devices = {"sim1"};
  REQUIRE_OK(s.Connect());
}

SITUATION(Gids, TheBootstrapSocketsAddressIsBest,
          "set foreign_gids=on untagged_gids=on roce_v1_gids=on") {
  REQUIRE_OK(s.Connect());
}

SITUATION(Gids, AVlanThatTheBootstrapDoesNotUseNeedsASubnet,
          "set devices=2 untagged_gids=on") {
  s.options.network.devices = {"sim1"};
  s.server();
  s.options.network.gid_subnet = "10.1.0.0/16";
  REQUIRE_OK(s.Connect());
}

SITUATION(Gids, TheTableIsNeverAskedForWithTooLargeAnArray,
          "query_gid_table nth=1 -> EINVAL\nquery_gid_table nth=2 -> EINVAL") {
  REQUIRE_OK(s.client().Open());
}

SITUATION(Provider, ManaGivesNoLimitsAndIgnoresInlineData,
          "set driver=mana vendor_id=0 report_max_msg_sz=off ignore_inline=on "
          "inline_shares_sges=on atomics=off max_srq=0") {
  REQUIRE_OK(s.Connect());
  REQUIRE_OK(s.client().HangUp(s.to_server));
}

SITUATION(Provider, LessInlineDataIsTriedAfterARefusalWithNoErrno,
          "set qp_caps_set_errno=off max_inline_data=32") {
  REQUIRE_OK(s.Connect());
  REQUIRE(s.fabric().counters().refusals > 0);
}

SITUATION(Provider, OnlyInfiniBandsTransportIsOpened,
          "set host=client transport_type=unspecified\n"
          "set host=server transport_type=iwarp") {
  REQUIRE_SAYS(s.client().Open(), "a transport of its own");
  REQUIRE_SAYS(s.server().Open(), "an iWARP device");
}

SITUATION(Provider, ADeviceWithoutRcSaysSoAtOnce,
          "set host=server rc_qps=off") {
  REQUIRE_SAYS(s.Connect(), "ibv_create_qp failed with EOPNOTSUPP");
  REQUIRE(AnsweredAtOnce(s));
}

SITUATION(Provider, ADeviceWithoutRcGivesWayToTheNext,
          "set devices=2\nset host=client dev=sim0 rc_qps=off") {
  REQUIRE_OK(s.Connect());
  REQUIRE(s.to_server.info().device == "sim1");
}

}  // namespace
}  // namespace faultline::matrices
