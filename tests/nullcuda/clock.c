/* The optional clock. Each stream is only the time at which its queued work will be over. */
#include "nullcuda.h"

#include <errno.h>
#include <sys/prctl.h>

#define MOST_STREAMS 256
#define QUEUE_DEPTH 1024 /* a launch blocks while this many are unfinished */

int has_clock;
int64_t kernel_ns;

static struct queue { void *stream; int64_t end; } queues[MOST_STREAMS];
static int queue_count;
static int64_t recent_ends[QUEUE_DEPTH];
static unsigned launches;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

__attribute__((constructor)) static void read_setting(void) {
    const char *microseconds = getenv("NULLCUDA_KERNEL_US");
    has_clock = microseconds && *microseconds;
    if (!has_clock) return;
    kernel_ns = atof(microseconds) * 1000;
    prctl(PR_SET_TIMERSLACK, 1); /* or each wait would end 50 microseconds late */
}

int64_t now(void) {
    struct timespec time = {0};
    if (has_clock) clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

void sleep_until(int64_t time) {
    struct timespec until = {time / 1000000000, time % 1000000000};
    while (time > now() && clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, 0) == EINTR) {}
}

static int64_t later(int64_t a, int64_t b) { return a > b ? a : b; }

/* Moves the stream's end to `not_before`, if that is later, and then on by `length`. */
static span extend(void *stream, int64_t not_before, int64_t length) {
    if (!has_clock) return (span){0};
    pthread_mutex_lock(&lock);
    struct queue *queue = queues;
    while (queue < queues + queue_count && queue->stream != stream) queue++;
    if (queue == queues + MOST_STREAMS) abort();
    if (queue == queues + queue_count) queues[queue_count++].stream = stream;
    int64_t start = later(queue->end, not_before);
    queue->end = start + length;
    pthread_mutex_unlock(&lock);
    return (span){start, start + length};
}

span enqueue(void *stream, int64_t length) {
    int64_t *slot = &recent_ends[__atomic_fetch_add(&launches, 1, __ATOMIC_RELAXED) % QUEUE_DEPTH];
    sleep_until(*slot);
    span work = extend(stream, now(), length);
    *slot = work.end;
    return work;
}

void hold_back(void *stream, int64_t until) { extend(stream, until, 0); }
int64_t end_of_stream(void *stream) { return extend(stream, now(), 0).end; }

int64_t end_of_device(void) {
    int64_t end = 0;
    for (int i = 0; i < queue_count; i++) end = later(end, queues[i].end);
    return end;
}
