/* NCCL for a world of one rank, in which every collective is a copy. */
#include "nullcuda.h"

static int copy(const void *from, void *to, size_t elements, int type) {
    static const size_t bytes_of_type[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};
    memmove(to, from, elements * bytes_of_type[type]);
    return 0;
}

/* torch 2.16 calls the forms that take a configuration. */
#define COPIES(name) \
    int name(const void *from, void *to, size_t elements, int type) { return copy(from, to, elements, type); } \
    int name##Config(const void *from, void *to, size_t elements, int type) { return copy(from, to, elements, type); }
COPIES(ncclAllReduce) COPIES(ncclAllGather) COPIES(ncclReduceScatter) COPIES(ncclReduce) COPIES(ncclBroadcast) COPIES(ncclAlltoAll)

int ncclGetUniqueId(void *id) { memset(id, 1, 128); return 0; }
int ncclCommInitRank(void *communicator) { return new_handle(communicator); }
int ncclCommInitRankConfig(void *communicator) { return new_handle(communicator); }
int ncclCommGetAsyncError(void *communicator, int *error) { *error = 0; return 0; }
int ncclCommCount(void *communicator, int *ranks) { *ranks = 1; return 0; }
int ncclCommUserRank(void *communicator, int *rank) { *rank = 0; return 0; }
SUCCEEDS(ncclBcast) SUCCEEDS(ncclSend) SUCCEEDS(ncclRecv) SUCCEEDS(ncclGroupStart) SUCCEEDS(ncclGroupEnd)
SUCCEEDS(ncclCommAbort) SUCCEEDS(ncclCommDestroy) SUCCEEDS(ncclCommFinalize) SUCCEEDS(ncclCommRegister) SUCCEEDS(ncclCommDeregister)
