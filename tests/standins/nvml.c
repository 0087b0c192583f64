/* A stand-in for libnvidia-ml.so.1, complete enough for the real pynvml.
 *
 * FAKE_GPUS is "BUS_ID,UUID,MODEL[,MIG_ID];...". A model named "denied" is a GPU that a cgroup keeps closed, and one
 * named "lost" or "unknown" has fallen off the bus, for which drivers give either error.
 * FAKE_NVML is "hang", "fail" or "crash".
 * FAKE_HOLDERS names a file with a line "PID INDEX [MIB] [mps]" for each context on a GPU. A line "hang" or "crash"
 * there does that to the caller. The instance "MIG-denied" is closed, and the model "P100" can't list MPS's clients.
 */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OK = 0, INVALID = 2, UNSUPPORTED = 3, NO_PERMISSION = 4, NOT_FOUND = 6, TOO_SMALL = 7, NOT_LOADED = 9, LOST = 15 };
enum { UNKNOWN = 999, MOST = 64 };

typedef struct { char bus_id[32], uuid[96], model[96]; } device;
typedef struct { char legacy_id[16]; unsigned domain, bus, slot, ids[2]; char bus_id[32]; } pci_info;
typedef struct { unsigned pid; unsigned long long bytes; unsigned instances[2]; } process_info;

static device gpus[MOST], migs[MOST];
static unsigned count;

int nvmlInitWithFlags(unsigned flags) {
    const char *mode = getenv("FAKE_NVML"), *list = getenv("FAKE_GPUS");
    while (mode && !strcmp(mode, "hang")) pause();
    if (mode && !strcmp(mode, "crash")) raise(SIGSEGV);
    if (!list || (mode && !strcmp(mode, "fail"))) return NOT_LOADED;
    char *copy = strdup(list), *rest = copy, *entry;
    for (count = 0; count < MOST && (entry = strsep(&rest, ";")) && *entry; count++) {
        device *gpu = &gpus[count];
        sscanf(entry, "%31[^,],%95[^,],%95[^,],%95s", gpu->bus_id, gpu->uuid, gpu->model, migs[count].uuid);
    }
    free(copy);
    return OK;
}

int nvmlInit(void) { return nvmlInitWithFlags(0); }
int nvmlInit_v2(void) { return nvmlInitWithFlags(0); }
int nvmlShutdown(void) { return OK; }
const char *nvmlErrorString(int code) { return "stand-in error"; }
int nvmlDeviceGetCount_v2(unsigned *out) { *out = count; return OK; }
int nvmlDeviceGetName(device *gpu, char *out, unsigned size) { snprintf(out, size, "%s", gpu->model); return OK; }
int nvmlDeviceGetUUID(device *gpu, char *out, unsigned size) { snprintf(out, size, "%s", gpu->uuid); return OK; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, device **out) {
    if (index >= count) return INVALID;
    *out = &gpus[index];
    if (!strcmp(gpus[index].model, "lost")) return LOST;
    if (!strcmp(gpus[index].model, "unknown")) return UNKNOWN;
    return strcmp(gpus[index].model, "denied") ? OK : NO_PERMISSION;
}

int nvmlDeviceGetPciInfo_v3(device *gpu, pci_info *out) {
    memset(out, 0, sizeof *out);
    sscanf(gpu->bus_id, "%x:%x:%x", &out->domain, &out->bus, &out->slot);
    strcpy(out->bus_id, gpu->bus_id);
    return OK;
}

int nvmlDeviceGetMigMode(device *gpu, unsigned *current, unsigned *pending) {
    *current = *pending = *migs[gpu - gpus].uuid != 0;
    return OK;
}

int nvmlDeviceGetMaxMigDeviceCount(device *gpu, unsigned *out) {
    *out = 2;
    return *migs[gpu - gpus].uuid ? OK : UNSUPPORTED;
}

int nvmlDeviceGetMigDeviceHandleByIndex(device *gpu, unsigned slot, device **out) {
    *out = &migs[gpu - gpus];
    return slot == 1 ? OK : NOT_FOUND;
}

static int list_processes(device *handle, int of_mps, unsigned *size, process_info *out) {
    int is_instance = handle >= migs && handle < migs + MOST;
    unsigned gpu = is_instance ? handle - migs : handle - gpus, room = *size;
    /* Under MIG a caller without privileges may ask only the instances. */
    if (is_instance ? !strcmp(handle->uuid, "MIG-denied") : *migs[gpu].uuid) return NO_PERMISSION;
    if (of_mps && !strcmp(gpus[gpu].model, "P100")) return UNSUPPORTED;

    const char *path = getenv("FAKE_HOLDERS");
    FILE *holders = path ? fopen(path, "r") : NULL;
    char line[128];
    for (*size = 0; holders && fgets(line, sizeof line, holders);) {
        while (!strcmp(line, "hang\n")) pause();
        if (!strcmp(line, "crash\n")) _exit(139);
        unsigned pid, index;
        unsigned long long mib = 0;
        if (sscanf(line, "%u %u %llu", &pid, &index, &mib) < 2) continue;
        if (index != gpu || of_mps != (strstr(line, "mps") != NULL)) continue;
        if (*size < room) out[*size] = (process_info){.pid = pid, .bytes = mib << 20};
        ++*size;
    }
    if (holders) fclose(holders);
    return *size > room ? TOO_SMALL : OK;
}

int nvmlDeviceGetComputeRunningProcesses_v3(device *gpu, unsigned *size, process_info *out) {
    return list_processes(gpu, 0, size, out);
}

int nvmlDeviceGetMPSComputeRunningProcesses_v3(device *gpu, unsigned *size, process_info *out) {
    return list_processes(gpu, 1, size, out);
}

/* torch loads these to describe a GPU that is out of memory, and fails an assertion if one is missing. */
int nvmlDeviceGetHandleByPciBusId_v2(const char *bus_id, device **out) {
    for (*out = gpus; *out < gpus + count; ++*out)
        if (!strcasecmp((*out)->bus_id, bus_id)) return OK;
    return NOT_FOUND;
}

int nvmlDeviceGetComputeRunningProcesses(device *gpu, unsigned *size, void *out) { *size = 0; return OK; }
int nvmlDeviceGetNvLinkRemoteDeviceType(void) { return UNSUPPORTED; }
int nvmlDeviceGetNvLinkRemotePciInfo_v2(void) { return UNSUPPORTED; }
int nvmlSystemGetCudaDriverVersion_v2(int *out) { *out = 13000; return OK; }
