// rsockets are not simulated: rsocket fails, so no descriptor is ever one.
// Programs use rpoll and rselect on ordinary descriptors too, and those work.
#include <poll.h>
#include <sys/select.h>
#include <sys/types.h>

#include <cerrno>

#include "verbs_sim/abi/c_errors.h"

extern "C" {

int rsocket() { return faultline::abi::MinusOneIf(EOPNOTSUPP); }

int rpoll(pollfd* fds, nfds_t count, int timeout) {
  return poll(fds, count, timeout);
}

int rselect(int count, fd_set* readable, fd_set* writable, fd_set* exceptional,
            timeval* timeout) {
  return select(count, readable, writable, exceptional, timeout);
}

#define FAULTLINE_NOT_AN_RSOCKET(name) \
  ssize_t name() { return faultline::abi::MinusOneIf(EBADF); }
FAULTLINE_NOT_AN_RSOCKET(raccept)
FAULTLINE_NOT_AN_RSOCKET(rbind)
FAULTLINE_NOT_AN_RSOCKET(rclose)
FAULTLINE_NOT_AN_RSOCKET(rconnect)
FAULTLINE_NOT_AN_RSOCKET(rfcntl)
FAULTLINE_NOT_AN_RSOCKET(rgetpeername)
FAULTLINE_NOT_AN_RSOCKET(rgetsockname)
FAULTLINE_NOT_AN_RSOCKET(rgetsockopt)
FAULTLINE_NOT_AN_RSOCKET(riomap)
FAULTLINE_NOT_AN_RSOCKET(riounmap)
FAULTLINE_NOT_AN_RSOCKET(riowrite)
FAULTLINE_NOT_AN_RSOCKET(rlisten)
FAULTLINE_NOT_AN_RSOCKET(rread)
FAULTLINE_NOT_AN_RSOCKET(rreadv)
FAULTLINE_NOT_AN_RSOCKET(rrecv)
FAULTLINE_NOT_AN_RSOCKET(rrecvfrom)
FAULTLINE_NOT_AN_RSOCKET(rrecvmsg)
FAULTLINE_NOT_AN_RSOCKET(rsend)
FAULTLINE_NOT_AN_RSOCKET(rsendmsg)
FAULTLINE_NOT_AN_RSOCKET(rsendto)
FAULTLINE_NOT_AN_RSOCKET(rsetsockopt)
FAULTLINE_NOT_AN_RSOCKET(rshutdown)
FAULTLINE_NOT_AN_RSOCKET(rwrite)
FAULTLINE_NOT_AN_RSOCKET(rwritev)
#undef FAULTLINE_NOT_AN_RSOCKET

}  // extern "C"
