/* Takes the place of an export's chip.h, so that its C runs on this machine. */
#ifndef AUGEND_CHIP_H
#define AUGEND_CHIP_H

#include <stdint.h>

char *scratchpad(void);
uint64_t read_csr(int csr);
uint64_t write_csr(int csr, uint64_t value, uint64_t x31);
void load_register(int number, const void *from, int step);
void store_register(int number, void *to);

#define ET_SCRATCHPAD scratchpad()
#define ET_WRITE(csr, value) write_csr(csr, value, 0)
#define ET_WRITE_WITH_STRIDE write_csr
#define ET_READ(result, csr) result = read_csr(csr)
#define ET_SWAP(result, csr, value) result = write_csr(csr, value, 0)
#define ET_LOAD_REGISTER(number, address) load_register(number, address, 1)
#define ET_FILL_REGISTER(number, address) load_register(number, address, 0)
#define ET_SETTLE_REGISTER(number)
#define ET_STORE_REGISTER store_register

static inline void et_fence(void) {}
uint64_t et_read_esr(uint64_t address);
void et_write_esr(uint64_t address, uint64_t value);
void et_store_global(void *address, uint64_t bits, int bytes);
uint64_t et_load_global(uint64_t address);
void et_max_global(uint32_t *address, uint32_t value);

#endif
