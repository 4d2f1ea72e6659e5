/* Stream capture, one at a time, as we read CUDA's programming guide. No GPU has confirmed this reading. */
#include "nullcuda.h"

#define MOST_STREAMS 64
#define MOST_EVENTS 4096
static void *streams[MOST_STREAMS], *events[MOST_EVENTS];
static int stream_count, event_count, is_spoiled, capture_mode, last_error;
static unsigned long long capture_id;
static __thread int thread_mode;
int64_t captured_ns;

static int holds(void **list, int count, void *wanted) {
    while (count--)
        if (list[count] == wanted) return 1;
    return 0;
}

static int spoil(int error) {
    is_spoiled = 1;
    return last_error = error;
}

int is_captured(void *stream) { return holds(streams, stream_count, stream); }

int refusal_of_unsafe_call(void) {
    int is_relaxed = capture_mode == cudaStreamCaptureModeRelaxed || thread_mode == cudaStreamCaptureModeRelaxed;
    return stream_count && !is_relaxed ? spoil(cudaErrorStreamCaptureUnsupported) : 0;
}

int refusal_for_device(void) { return stream_count ? spoil(cudaErrorStreamCaptureUnsupported) : 0; }
int refusal_for_stream(void *stream) { return is_captured(stream) ? refusal_for_device() : refusal_of_unsafe_call(); }

int refusal_for_event(void *event) {
    return holds(events, event_count, event) ? spoil(cudaErrorCapturedEvent) : refusal_of_unsafe_call();
}

/* Whether the record goes into the graph, and not onto the stream. */
int capture_event(void *event, void *stream) {
    if (is_captured(stream) && event_count < MOST_EVENTS) events[event_count++] = event;
    return is_captured(stream);
}

void join_capture(void *stream, void *event) {
    if (holds(events, event_count, event) && !is_captured(stream) && stream_count < MOST_STREAMS)
        streams[stream_count++] = stream;
}

int cudaStreamBeginCapture(void *stream, int mode) {
    streams[0] = stream;
    stream_count = 1;
    event_count = is_spoiled = 0;
    capture_mode = mode;
    capture_id++;
    return 0;
}

/* A graph's handle is its length in nanoseconds, plus 1 so that it is never null. */
int cudaStreamEndCapture(void *stream, intptr_t *graph) {
    stream_count = event_count = 0;
    *graph = is_spoiled ? 0 : 1 + captured_ns;
    captured_ns = 0;
    return is_spoiled ? last_error = cudaErrorStreamCaptureInvalidated : 0;
}

int cudaGraphInstantiateWithFlags(intptr_t *executable, intptr_t graph) { *executable = graph; return 0; }
int cudaGraphGetNodes(void *graph, void *nodes, size_t *count) { *count = 1; return 0; }
int cudaStreamIsCapturing(void *stream, int *status) { *status = is_captured(stream) ? 1 + is_spoiled : 0; return 0; }
int cuStreamIsCapturing(void *stream, int *status) { return cudaStreamIsCapturing(stream, status); }

int cudaStreamGetCaptureInfo(void *stream, int *status, unsigned long long *id, intptr_t *graph) {
    if (id) *id = capture_id;
    if (graph) *graph = 1;
    return cudaStreamIsCapturing(stream, status);
}

int cudaThreadExchangeStreamCaptureMode(int *mode) {
    int previous = thread_mode;
    thread_mode = *mode;
    *mode = previous;
    return 0;
}

int cudaGetLastError(void) {
    int error = last_error;
    last_error = 0;
    return error;
}

const char *cudaGetErrorName(int error) { return "nullcuda error"; }
int cuGetErrorString(int error, const char **text) { *text = "nullcuda error"; return 0; }

const char *cudaGetErrorString(int error) {
    switch (error) {
    case cudaErrorStreamCaptureUnsupported: return "operation not permitted when stream is capturing";
    case cudaErrorStreamCaptureInvalidated: return "operation failed due to a previous error during capture";
    case cudaErrorCapturedEvent: return "operation not permitted on an event last recorded in a capturing stream";
    default: return "nullcuda error";
    }
}
