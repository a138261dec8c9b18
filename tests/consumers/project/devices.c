// Plain verbs code, linked to the simulator in place of libibverbs.
#include <infiniband/verbs.h>
#include <stdio.h>

int main(void) {
  struct ibv_device** devices = ibv_get_device_list(NULL);
  if (devices == NULL || devices[0] == NULL) return 1;
  puts(ibv_get_device_name(devices[0]));
  ibv_free_device_list(devices);
  return 0;
}
