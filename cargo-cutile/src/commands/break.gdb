# What `cargo cutile gdb` tells the debugger. The words in @ signs are filled in first.
#
# The program calls @HOOK@ with the symbol of each wanted kernel just before it
# loads the kernel's cubin. That breakpoint sets another, pending, on the symbol.

set breakpoint pending on

define cutile-break-on-announced-kernel
  set $cutile_symbol = (char *) @FIRST_ARGUMENT@
  # A variable named after the symbol counts its announcements, so that it gets one breakpoint.
  eval "init-if-undefined $cutile%s = 0", $cutile_symbol
  eval "set $cutile_seen = $cutile%s++", $cutile_symbol
  if !$cutile_seen
    eval "break %s", $cutile_symbol
  end
end

with language c -- break @HOOK@
commands
  silent
  with language c -- cutile-break-on-announced-kernel
  continue
end
