/* A compiled GPU program: gpu_program GPU [SPINNING_THREADS]. The GPU "task" is the one with Slurm's local task id.
 * It has the stand-in driver list it, and runs until it is ended.
 */
#include <fcntl.h>
#include <libgen.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void *spin(void *unused) {
    for (;;) continue;
}

int main(int count, char **words) {
    char control[4096];
    snprintf(control, sizeof control, "%s/nvidiactl", dirname(strdup(getenv("FAKE_HOLDERS"))));
    int holders = open(getenv("FAKE_HOLDERS"), O_WRONLY | O_APPEND);
    if (holders < 0 || open(control, O_RDONLY | O_CREAT, 0666) < 0) return perror("gpu_program"), 1;

    pthread_t thread;
    for (int left = count > 2 ? atoi(words[2]) : 0; left; left--) pthread_create(&thread, NULL, spin, NULL);
    dprintf(holders, "%d %s\n", getpid(), strcmp(words[1], "task") ? words[1] : getenv("SLURM_LOCALID"));
    for (;;) pause();
}
