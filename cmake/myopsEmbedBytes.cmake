# A script: cmake -DINPUT=<file> -P <this file>
#
# Lists a file's bytes in <file>.inc, for the initializer of an array.
file(READ "${INPUT}" bytes HEX)
string(REGEX REPLACE "(................................)" "\\1\n" bytes "${bytes}")
string(REGEX REPLACE "([0-9a-f][0-9a-f])" "0x\\1," bytes "${bytes}")
file(WRITE "${INPUT}.inc" "${bytes}\n")
