// A client sends one message to a server, over a connection that librdmacm
// makes. Nothing here or in greeter.c knows about Faultline.
#ifndef FAULTLINE_EXAMPLES_RDMA_CM_GREETER_H_
#define FAULTLINE_EXAMPLES_RDMA_CM_GREETER_H_

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { GREETING_SIZE = 64 };

// Each gives up on a step after a second, and releases all that it made.
bool greeter_receive(const char* port, char greeting[GREETING_SIZE]);
bool greeter_send(const char* host, const char* port,
                  char greeting[GREETING_SIZE]);

#ifdef __cplusplus
}
#endif

#endif  // FAULTLINE_EXAMPLES_RDMA_CM_GREETER_H_
