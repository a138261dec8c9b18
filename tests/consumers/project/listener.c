// Plain rdma_cm code, linked to the simulator in place of librdmacm.
#include <rdma/rdma_cma.h>
#include <stdio.h>

int main(void) {
  struct rdma_cm_id* id;
  if (rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP) != 0 ||
      rdma_listen(id, 1) != 0)
    return 1;
  printf("listening on %d\n", ntohs(rdma_get_src_port(id)));
  return rdma_destroy_id(id);
}
