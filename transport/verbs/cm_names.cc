#include "transport/verbs/cm_names.h"

#include <array>

namespace faultline {
namespace {

#define FAULTLINE_NAME(Call, name) \
  NameTable::Entry{static_cast<int>(CmCall::k##Call), "rdma_" #name},
constexpr std::array kCmCalls = {FAULTLINE_CM_CALL_LIST(FAULTLINE_NAME)};
#undef FAULTLINE_NAME

// The numbers are part of the kernel's ABI, so plans need no librdmacm header.
constexpr auto kCmEvents = std::to_array<NameTable::Entry>({
    {0, "ADDR_RESOLVED"},
    {1, "ADDR_ERROR"},
    {2, "ROUTE_RESOLVED"},
    {3, "ROUTE_ERROR"},
    {4, "CONNECT_REQUEST"},
    {5, "CONNECT_RESPONSE"},
    {6, "CONNECT_ERROR"},
    {7, "UNREACHABLE"},
    {8, "REJECTED"},
    {9, "ESTABLISHED"},
    {10, "DISCONNECTED"},
    {11, "DEVICE_REMOVAL"},
    {12, "MULTICAST_JOIN"},
    {13, "MULTICAST_ERROR"},
    {14, "ADDR_CHANGE"},
    {15, "TIMEWAIT_EXIT"},
});

}  // namespace

constinit const NameTable kCmCallNames("", kCmCalls);
constinit const NameTable kCmEventNames("RDMA_CM_EVENT_", kCmEvents);

}  // namespace faultline
