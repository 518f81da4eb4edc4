// Walks a file of activity records with NVIDIA's library, and prints each through NVIDIA's structs.

#include <cstdio>

template <class Record> static void finish_line(const Record *record) {
    printf(" on device %u for %lu ns\n", record->deviceId, record->end - record->start);
}

int main(int, char **arguments) {
    alignas(8) static uint8_t buffer[1 << 20];
    size_t size = fread(buffer, 1, sizeof buffer, fopen(arguments[1], "rb"));
    CUpti_Activity *record = nullptr;
    CUptiResult result;
    while ((result = cuptiActivityGetNextRecord(buffer, size, &record)) == CUPTI_SUCCESS) {
        switch (record->kind) {
        case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL: {
            Kernel *kernel = (Kernel *)record;
            printf("kernel of %dx%dx%d blocks", kernel->gridX, kernel->gridY, kernel->gridZ);
            printf(" of %dx%dx%d", kernel->blockX, kernel->blockY, kernel->blockZ);
            finish_line(kernel);
            break;
        }
        case CUPTI_ACTIVITY_KIND_MEMCPY:
            printf("copy %d of %lu bytes", ((Memcpy *)record)->copyKind, ((Memcpy *)record)->bytes);
            printf(" from kind %d to %d", ((Memcpy *)record)->srcKind, ((Memcpy *)record)->dstKind);
            finish_line((Memcpy *)record);
            break;
        case CUPTI_ACTIVITY_KIND_MEMCPY2:
            printf("peer copy of %lu bytes", ((MemcpyPtoP *)record)->bytes);
            finish_line((MemcpyPtoP *)record);
            break;
        case CUPTI_ACTIVITY_KIND_MEMSET:
            printf("fill of %lu bytes", ((Memset *)record)->bytes);
            finish_line((Memset *)record);
            break;
        default:
            printf("unknown kind %d\n", record->kind);
        }
    }
    return result != CUPTI_ERROR_MAX_LIMIT_REACHED;
}
