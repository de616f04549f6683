"""The records of a ZIP file, as PKWARE's APPNOTE lays them out."""

from struct import Struct

#: Signature, version needed, flags, method, time, date, CRC, compressed size, size, sizes of the name and the extras.
LOCAL, LOCAL_SIGNATURE = Struct("<4s5H3I2H"), b"PK\3\4"
#: Signature, version made by, the fields of `LOCAL`, size of the comment, disk, two kinds of attributes, offset.
CENTRAL, CENTRAL_SIGNATURE = Struct("<4s6H3I5H2I"), b"PK\1\2"
#: Signature, size of the rest, two versions, two disks, the number of members twice, the directory's size and offset.
END64, END64_SIGNATURE = Struct("<4sQ2H2I4Q"), b"PK\6\6"
#: Signature, disk, offset of `END64`, number of disks.
LOCATOR, LOCATOR_SIGNATURE = Struct("<4sIQI"), b"PK\6\7"
#: Signature, two disks, the number of members twice, the directory's size and offset, size of the comment.
END, END_SIGNATURE = Struct("<4s4H2IH"), b"PK\5\6"

#: Flags of a member.
ENCRYPTED, HAS_DESCRIPTOR, UTF8_NAME = 0x1, 0x8, 0x800
#: In place of a size, an offset or a count, these say that it is in a ZIP64 record.
IN_ZIP64, COUNT_IN_ZIP64 = 0xFFFFFFFF, 0xFFFF
