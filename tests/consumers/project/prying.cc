// Includes a header that is not public.
#include "verbs_sim/internals.h"
