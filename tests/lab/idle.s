# A whole operating system: sleep until the ACPI power button is pressed, then power off.
# Assembled twice, as a boot sector and as a UEFI application. Both firmwares put the ACPI registers at 0x600.
        .intel_syntax noprefix
        .set PM1_STATUS, 0x600
        .set PM1_ENABLE, 0x602
        .set PM1_CONTROL, 0x604
        .set POWER_BUTTON, 0x100
        .set SOFT_OFF, 0x2000

        .globl start
.ifdef UEFI
start:  sub rsp, 40
        mov rax, [rdx + 0x60]           # SystemTable->BootServices
        xor ecx, ecx
        xor edx, edx
        xor r8d, r8d
        xor r9d, r9d
        call [rax + 0x100]              # SetWatchdogTimer(0), or the firmware resets after five minutes
.else
        .code16
start:
.endif
        mov dx, PM1_ENABLE
        mov ax, POWER_BUTTON
        out dx, ax
sleep:  sti
        hlt                             # until the firmware's next timer tick
        mov dx, PM1_STATUS
        in ax, dx
        test ax, POWER_BUTTON
        jz sleep
        mov dx, PM1_CONTROL
        mov ax, SOFT_OFF
        out dx, ax
        jmp sleep
