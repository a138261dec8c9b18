// What the programs of this folder share. A comment that starts with "@" names
// its line, for a test to look for in a report.
#ifndef FAULTLINE_TESTS_SEARCH_SUPPORT_H_
#define FAULTLINE_TESTS_SEARCH_SUPPORT_H_

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Giving up is how these programs handle a fault.
static inline void need(bool holds) {
  if (!holds) exit(3);
}

static inline struct ibv_context* open_first_device(void) {
  struct ibv_device** list = ibv_get_device_list(NULL);
  need(list != NULL && list[0] != NULL);
  struct ibv_context* context = ibv_open_device(list[0]);
  ibv_free_device_list(list);
  need(context != NULL);
  return context;
}

struct mode {
  const char* name;
  void (*run)(const char* argument);
};

// Runs the mode that the first argument names. The list ends with a null name.
static inline int run_mode(const struct mode* modes, int argc, char** argv) {
  for (; argc > 1 && modes->name != NULL; ++modes) {
    if (strcmp(modes->name, argv[1]) != 0) continue;
    modes->run(argc > 2 ? argv[2] : "");
    return 0;
  }
  fputs("no such mode\n", stderr);
  return 2;
}

#endif  // FAULTLINE_TESTS_SEARCH_SUPPORT_H_
