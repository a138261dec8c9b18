// One message over an RC connection, in plain libibverbs. Nothing here or in
// link.c knows about Faultline.
#ifndef FAULTLINE_EXAMPLES_PLAIN_VERBS_LINK_H_
#define FAULTLINE_EXAMPLES_PLAIN_VERBS_LINK_H_

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct link_address {
  union ibv_gid gid;
  uint32_t qp_num;
};

struct link {
  struct link_address address;  // For the peer.
  char message[64];
  struct ibv_context* context;
  struct ibv_pd* pd;
  struct ibv_mr* mr;
  struct ibv_cq* cq;
  struct ibv_qp* qp;
};

// `link` must be zeroed, and must be closed even if this fails.
bool link_open(struct link* link);
bool link_connect(struct link* link, const struct link_address* peer);
// Both move the whole of link->message, and give up after two seconds.
bool link_send(struct link* link);
bool link_receive(struct link* link);
// On failure the link keeps what survives, and must stay in memory.
bool link_close(struct link* link);

#ifdef __cplusplus
}
#endif

#endif  // FAULTLINE_EXAMPLES_PLAIN_VERBS_LINK_H_
