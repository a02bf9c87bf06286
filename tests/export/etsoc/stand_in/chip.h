/* Takes the place of an export's chip.h, so that its C runs on this machine. */
#ifndef AUGEND_CHIP_H
#define AUGEND_CHIP_H

#include <stdint.h>

char *scratchpad(void);
uint64_t read_csr(int csr);
uint64_t write_csr(int csr, uint64_t value, uint64_t x31);
void issue(uint32_t bits, uint64_t rs1, uint64_t rs2, int times);

#define ET_SCRATCHPAD scratchpad()
#define ET_WRITE(csr, value) write_csr(csr, value, 0)
#define ET_WRITE_WITH_STRIDE write_csr
#define ET_READ(result, csr) result = read_csr(csr)
#define ET_SWAP(result, csr, value) result = write_csr(csr, value, 0)
#define ET_ISSUE(bits) issue(bits, 0, 0, 1)
#define ET_REPEAT(count, bits) issue(bits, 0, 0, count)
#define ET_ISSUE_RS1(bits, x) issue(bits, (uint64_t)(x), 0, 1)
#define ET_ISSUE_RS2(bits, x) issue(bits, 0, (uint64_t)(x), 1)
#define ET_ISSUE_BOTH(bits, x, y) issue(bits, (uint64_t)(x), (uint64_t)(y), 1)

static inline void et_fence(void) {}
uint64_t et_read_esr(uint64_t address);
void et_write_esr(uint64_t address, uint64_t value);
void et_store_global(void *address, uint64_t bits, int bytes);
uint64_t et_load_global(uint64_t address);
void et_max_global(uint32_t *address, uint32_t value);

#endif
