//! Macros that generate encoders and decoders from the declarations of messages.

/// Declares structures of the protocol.
///
/// A field is `name: Type`, then optionally the versions that have it (`[3..]`), its tag if it is a
/// tagged field (`tag 0`), the first version that allows a null (`nullable from 10`; before it, `None`
/// is written as empty), and the value it takes where it is absent (`= -1`).
#[macro_export]
macro_rules! message {
    ($(
        $(#[$meta:meta])*
        $visibility:vis struct $name:ident {$(
            $(#[$field_meta:meta])*
            $field:ident: $type:ty
                $([$versions:expr] $(tag $tag:literal)? $(nullable from $nullable:literal)?)?
                $(= $default:expr)?,
        )*}
    )*) => {$(
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq)]
        $visibility struct $name {$(
            $(#[$field_meta])*
            pub $field: $type,
        )*}

        impl Default for $name {
            fn default() -> Self {
                Self {$( $field: $crate::message!(@default $type $(, $default)?), )*}
            }
        }

        impl $crate::Wire for $name {
            // Only structures with tagged fields change after they are built.
            #[allow(unused_mut, unused_variables)]
            fn read(reader: &mut $crate::Reader) -> Result<Self, $crate::DecodeError> {
                let mut this = Self {$(
                    $field: if $crate::message!(@in_line reader $(, $versions $(, $tag)?)?) {
                        $crate::Field::read_field(reader)?
                    } else {
                        $crate::message!(@default $type $(, $default)?)
                    },
                )*};
                $($($(
                    if reader.version < $nullable && this.$field.is_none() {
                        return Err($crate::DecodeError::Invalid(concat!("null ", stringify!($field))));
                    }
                )?)?)*
                reader.tagged_fields(|tag, reader| {
                    $($($(
                        if tag == $tag && ($versions).contains(&reader.version) {
                            this.$field = $crate::Field::read_field(reader)?;
                        }
                    )?)?)*
                    Ok(())
                })?;
                Ok(this)
            }

            #[allow(unused_mut, unused_variables)]
            fn write(&self, writer: &mut $crate::Writer) {
                $(
                    if $crate::message!(@in_line writer $(, $versions $(, $tag)?)?) {
                        let value = &self.$field;
                        $($(
                            let empty = Some(Default::default());
                            let value = if writer.version < $nullable && value.is_none() { &empty } else { value };
                        )?)?
                        $crate::Field::write_field(value, writer);
                    }
                )*
                writer.tagged_fields(|writer| {
                    let mut count = 0;
                    $($($(
                        if ($versions).contains(&writer.version) && self.$field != Self::default().$field {
                            writer.tagged($tag, &self.$field);
                            count += 1;
                        }
                    )?)?)*
                    count
                });
            }

            #[allow(unused_variables)]
            fn set_throttle_time(&mut self, millis: i32) {
                $($crate::message!(@throttle self, millis, $field);)*
            }
        }

        $crate::samples_of!($name {$( $field: $type, )*});
    )*};
    (@throttle $this:ident, $millis:ident, throttle_time_ms) => { $this.throttle_time_ms = $millis };
    (@throttle $this:ident, $millis:ident, $other:ident) => {};
    (@default $type:ty) => { <$type>::default() };
    (@default $type:ty, $default:expr) => { $default };
    (@in_line $codec:ident) => { true };
    (@in_line $codec:ident, $versions:expr) => { ($versions).contains(&$codec.version) };
    (@in_line $codec:ident, $versions:expr, $tag:literal) => { false };
}

/// Gives a message its name, key and versions, and names its response.
#[macro_export]
macro_rules! request {
    ($name:literal, key $key:literal, versions $versions:expr, flexible from $flexible:expr,
     $request:ty => $response:ty) => {
        impl $crate::Request for $request {
            const KEY: i16 = $key;
            const NAME: &'static str = $name;
            const VERSIONS: std::ops::RangeInclusive<i16> = $versions;
            const FIRST_FLEXIBLE: i16 = $flexible;
            type Response = $response;
        }
    };
}

/// Declares an enum that is written as one byte, followed by the variant's value if it has one.
#[macro_export]
macro_rules! wire_enum {
    (
        $(#[$meta:meta])*
        $visibility:vis enum $name:ident {$(
            $(#[$variant_meta:meta])*
            $code:literal => $variant:ident $(($type:ty))?,
        )*}
    ) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq)]
        $visibility enum $name {$(
            $(#[$variant_meta])*
            $variant $(($type))?,
        )*}

        impl $crate::Wire for $name {
            fn read(reader: &mut $crate::Reader) -> Result<Self, $crate::DecodeError> {
                match <i8 as $crate::Wire>::read(reader)? {
                    $($code => Ok(Self::$variant $((<$type as $crate::Field<_>>::read_field(reader)?))?),)*
                    _ => Err($crate::DecodeError::Invalid(stringify!($name))),
                }
            }

            fn write(&self, writer: &mut $crate::Writer) {
                match self {$(
                    Self::$variant $(($crate::wire_enum!(@bind value $type)))? => {
                        <i8 as $crate::Wire>::write(&$code, writer);
                        $(<$type as $crate::Field<_>>::write_field(value, writer);)?
                    }
                )*}
            }
        }
    };
    (@bind $value:ident $type:ty) => { $value };
}

/// Implements `Sample` for a structure. `cfg(test)` selects the macro's definition and is not in its
/// expansion, so other crates' tests do not need `sample`.
#[cfg(test)]
#[macro_export]
macro_rules! samples_of {
    ($name:ident {$( $field:ident: $type:ty, )*}) => {
        // The unused lifetime defers the bounds, so a structure whose fields have no samples compiles.
        impl $crate::sample::Sample for $name
        where $(for<'any> $type: $crate::sample::Sample,)*
        {
            fn sample(_random: &mut rand::rngs::SmallRng) -> Self {
                Self {$( $field: $crate::sample::Sample::sample(_random), )*}
            }
        }
    };
}

#[cfg(not(test))]
#[doc(hidden)]
#[macro_export]
macro_rules! samples_of {
    ($($structure:tt)*) => {};
}
